"""A tensor of any size, in the form that tensor.js draws."""

from collections.abc import Iterator

from workbench.analysis.tensors import distributions, heat_maps, reading
from workbench.analysis.tensors.distributions import totalling
from workbench.widgets.shared.panel import Content


def pictures_of(
    tensor: reading.Viewed, heat_map: heat_maps.HeatMap, *, moving: bool
) -> Iterator[Content | None]:
    """A large tensor's first statistics come from a sample, and at rest its last from all values.

    None wherever the caller can give up.
    """
    heat_map = heat_map._replace(caption=heat_map.caption + distributions.mask_note(tensor))
    yield _picture(tensor, heat_map, None)
    if tensor.size > reading.SAMPLE_SIZE and not moving:
        for whole in totalling(tensor):
            yield whole and _picture(tensor, heat_map, whole)


def _picture(
    tensor: reading.Viewed, heat_map: heat_maps.HeatMap, whole: distributions.Statistics | None
) -> Content:
    histogram = distributions.histogram(tensor, whole)
    return {
        "heat_map": heat_map._asdict()
        | {"levels": heat_map.levels.tobytes(), "shape": heat_map.levels.shape},
        "histogram": histogram._asdict() | {"counts": histogram.counts.tolist()},
        "statistics": (whole or distributions.statistics(tensor))._asdict(),
    }
