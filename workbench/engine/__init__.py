"""From a graph to results: walk, trace, fuse, plan memory, and run a tape or evaluate eagerly."""
