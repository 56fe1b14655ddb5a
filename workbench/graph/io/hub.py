"""Fetches the files of an `hf://` address from the Hugging Face Hub, into the Hub's own cache."""

import re
from collections.abc import Iterable
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import TypeGuard

from workbench.errors import ArgumentError, FileError
from workbench.graph.io.external import inside_folder

_REVISION_AT_THE_END = re.compile(r"(hf://[^/@]+/[^/@]+)(/[^@]+\.onnx)(@.+)")


def is_on_hub(source: object) -> TypeGuard[str]:
    return isinstance(source, str) and source.startswith("hf://")


class _NoSuchFileError(FileError):
    pass


class HubFile:
    """A file that has been fetched, and lies at `path`."""

    def __init__(self, address: str) -> None:
        try:
            from huggingface_hub import parse_hf_uri
        except ImportError:
            raise FileError(
                f"Fetching '{address}' needs a package: pip install --upgrade huggingface_hub."
            ) from None
        if found := _REVISION_AT_THE_END.fullmatch(address):
            address = found[1] + found[3] + found[2]
        try:
            self._uri = uri = parse_hf_uri(address)
        except ValueError:
            uri = None
        name = uri and uri.type == "model" and inside_folder(uri.path_in_repo)
        if not name or not name.parts:
            raise ArgumentError(
                f"'{address}' names no file of a model on the Hub. Write hf://owner/repo/path, or "
                "hf://owner/repo@revision/path, as in hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx."
            )
        self._name = name
        self.path = self._fetch(name, self._uri.revision)
        self._commit = self.path.parents[len(name.parts) - 1].name

    def fetch_beside(self, locations: Iterable[str]) -> None:
        """From the same commit, even if the branch has moved on since."""
        for relative in dict.fromkeys(filter(None, map(inside_folder, locations))):
            self._fetch(self._name.parent / relative, self._commit)

    def beside(self, name: str) -> Path | None:
        """Another file of the same folder and commit, if there is one."""
        from huggingface_hub import try_to_load_from_cache

        path = self._name.parent / name
        if cached := try_to_load_from_cache(self._uri.id, str(path), revision=self._commit):
            return Path(cached) if isinstance(cached, str) else None  # it remembers absence too
        try:
            return self._fetch(path, self._commit)
        except _NoSuchFileError:
            return None

    def _fetch(self, name: PurePosixPath, revision: str | None) -> Path:
        from huggingface_hub import errors, hf_hub_download

        repository, kind = self._uri.id, FileError
        try:
            return Path(hf_hub_download(repository, str(name), revision=revision))
        except errors.GatedRepoError:
            cause = "it is gated. Accept its terms on its page, and run `hf auth login`"
        except errors.RepositoryNotFoundError:
            cause = (
                "there is no such model. Check the name, or run `hf auth login` if it is private"
            )
        except errors.RevisionNotFoundError:
            cause = f"it has no revision {revision!r}. Name a branch, a tag or a commit"
        except errors.RemoteEntryNotFoundError:
            kind = _NoSuchFileError
            cause = f"it has no such file. See https://huggingface.co/{repository}/tree/main"
        except errors.LocalEntryNotFoundError as error:
            if isinstance(refusal := error.__cause__, errors.HfHubHTTPError):
                status = refusal.response.status_code
                kind = _NoSuchFileError if status == HTTPStatus.NOT_FOUND else kind  # from a mirror
                cause = f"the Hub answered with the error {status}. Check the name, or try later"
            elif isinstance(refusal, errors.OfflineModeIsEnabled):
                cause = "it is not in the cache, and HF_HUB_OFFLINE is set. Unset that"
            else:
                cause = (
                    "it is not in the cache, and the Hub cannot be reached. Check the connection, "
                    "or give the path of a local file"
                )
        except Exception as error:  # the disk's, or those of whichever client does the transfer
            cause = f"{str(error).rstrip('.') or type(error).__name__}. Try again"
        raise kind(f"Cannot fetch '{name}' from {repository} on Hugging Face: {cause}.")
