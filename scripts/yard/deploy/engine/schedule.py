"""Runs stacks side by side, each as soon as those that it waits for have ended."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from graphlib import TopologicalSorter

from yard.deploy.engine.results import StackResult

Work = Callable[[str, Mapping[str, StackResult]], StackResult]
"""The work for one stack. It takes the project, and the results of those that it waited for."""


def run_in_order(waits_for: Mapping[str, Iterable[str]], work: Work, most_at_once: int) -> dict[str, StackResult]:
    graph = {name: [other for other in others if other in waits_for] for name, others in waits_for.items()}
    awaited = {other for others in graph.values() for other in others}
    order, results = TopologicalSorter(graph), dict[str, StackResult]()
    order.prepare()
    ready: list[str] = []
    running: dict[Future[StackResult], str] = {}
    with ThreadPoolExecutor(most_at_once) as threads:
        while order.is_active():
            # Those that others wait for go first, so that no core idles at the end.
            ready = sorted([*ready, *order.get_ready()], key=lambda name: name not in awaited)
            while ready and len(running) < most_at_once:
                name = ready.pop(0)
                running[threads.submit(work, name, {other: results[other] for other in graph[name]})] = name
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name = running.pop(future)
                results[name] = future.result()
                order.done(name)
    return {name: results[name] for name in graph}
