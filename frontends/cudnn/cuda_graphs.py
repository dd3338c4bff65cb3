"""Records launches into a CUDA graph that the caller made."""

from collections.abc import Callable

from ...runtime import driver


def record(graph: int, launch: Callable[[int], None]) -> None:
    """The nodes that were there go. The new ones have the same order, so an instance of the graph can be updated."""
    api = driver.api()
    count = api.cuGraphGetNodes(graph)[2]
    old = driver.call("cuGraphGetNodes", graph, count) if count else ()
    stream = driver.call("cuStreamCreate", api.CUstream_flags.CU_STREAM_NON_BLOCKING)
    relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    driver.call("cuStreamBeginCaptureToGraph", stream, graph, None, None, 0, relaxed)
    try:
        launch(int(stream))
    finally:
        driver.call("cuStreamEndCapture", stream)
        driver.call("cuStreamDestroy", stream)
    for node in old:  # only now, so that a bad variant pack loses nothing
        driver.call("cuGraphDestroyNode", node)
