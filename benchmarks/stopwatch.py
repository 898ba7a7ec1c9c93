import time


def seconds(function, repeats=3, calls=1):
    """The least CPU time per call, which is the least disturbed."""
    times = []
    for _ in range(repeats):
        started = time.process_time()
        for _ in range(calls):
            function()
        times.append((time.process_time() - started) / calls)
    return min(times)
