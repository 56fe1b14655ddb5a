"""The few operations in which every operator, loss, gradient and optimizer is written."""

# The tensor module comes first: it loads the primitives behind Tensor's own operators.
import workbench.primitives.tensor  # noqa: F401
