"""A tensor of any size, in the form that static/tensor.js draws."""

from workbench.analysis import distributions, heat_maps, tensors
from workbench.widgets.panel import Content


def picture_of(
    tensor: tensors.Viewed,
    heat_map: heat_maps.HeatMap | None = None,
    whole: distributions.Statistics | None = None,
) -> Content:
    """By default, the heat map is of the tensor as a matrix. The cost is bounded.

    So a large tensor's statistics come from a sample, unless those of the `whole` are given.
    """
    heat_map = heat_map or heat_maps.as_matrix(tensor)
    histogram = distributions.histogram(tensor, whole)
    return {
        "heat_map": heat_map._asdict()
        | {"levels": heat_map.levels.tobytes(), "shape": heat_map.levels.shape},
        "histogram": histogram._asdict() | {"counts": histogram.counts.tolist()},
        "statistics": (whole or distributions.statistics(tensor))._asdict(),
    }
