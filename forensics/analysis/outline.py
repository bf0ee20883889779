"""A thread's checkpoints in the order for reading, with names that tell its forks and its subgraphs' runs apart."""

from collections import Counter
from collections.abc import Iterator

from forensics.core.model import Checkpoint, History, graph_path


class Outline:
    def __init__(self, history: History) -> None:
        self._main_line = set(history.main_line)
        self._forks = _abandoned_forks(history, self._main_line)
        self._run_names: dict[str, str] = {}
        self._runs: dict[Checkpoint, dict[str, list[Checkpoint]]] = {}  # those under a checkpoint, by namespace
        outermost = []
        for checkpoint in history.checkpoints:
            if checkpoint.outer:
                self._runs.setdefault(checkpoint.outer, {}).setdefault(checkpoint.namespace, []).append(checkpoint)
            else:
                outermost.append(checkpoint)
        # Runs that went on side by side are stored interleaved. Here each is listed whole.
        self.checkpoints = list(self._with_inner_runs(outermost))

    def run_name(self, checkpoint: Checkpoint) -> str:
        """The subgraph that it ran in, such as `research #2`. Only runs that start from one checkpoint get a number."""
        return self._run_names.get(checkpoint.namespace, checkpoint.graph_path.replace("|", " › "))

    def fork_name(self, checkpoint: Checkpoint) -> str | None:
        """The branch that it lies on, or None if the thread has only one."""
        if checkpoint.root in self._forks:
            has_others = max(self._forks.values()) > 1
            return f"abandoned fork {self._forks[checkpoint.root]}" if has_others else "the abandoned fork"
        return "the main line" if self._forks and checkpoint.root in self._main_line else None

    def step_name(self, checkpoint: Checkpoint) -> str:
        """Its step, with its subgraph and its branch where it has them: `step 9 on the abandoned fork`."""
        name = f"step {'?' if checkpoint.step is None else checkpoint.step}"
        if checkpoint.namespace:
            name = f"{self.run_name(checkpoint)} › {name}"
        fork = self.fork_name(checkpoint)
        return f"{name} on {fork}" if fork else name

    def _with_inner_runs(self, line: list[Checkpoint]) -> Iterator[Checkpoint]:
        for checkpoint in line:
            yield checkpoint
            if checkpoint in self._runs:
                for namespace in self._name_runs(checkpoint):
                    yield from self._with_inner_runs(self._runs[checkpoint][namespace])

    def _name_runs(self, outer: Checkpoint) -> list[str]:
        """Name the runs that started from a checkpoint, and return their namespaces in the order of its Sends."""
        sent = {task.id: task.send_index or 0 for task in outer.tasks}
        inside = {namespace: namespace.removeprefix(f"{outer.namespace}|") for namespace in self._runs[outer]}
        namespaces = sorted(inside, key=lambda one: sent.get(inside[one].partition("|")[0].partition(":")[2], 0))
        in_all, so_far = Counter(map(graph_path, namespaces)), Counter[str]()
        around = f"{self.run_name(outer)} › " if outer.namespace else ""
        for namespace in namespaces:
            path = graph_path(namespace)
            so_far[path] += 1
            number = f" #{so_far[path]}" if in_all[path] > 1 else ""
            self._run_names[namespace] = around + graph_path(inside[namespace]).replace("|", " › ") + number
        return namespaces


def _abandoned_forks(history: History, main_line: set[Checkpoint]) -> dict[Checkpoint, int]:
    """Number the branches that the thread left, and return the number of each top-level checkpoint on one."""
    numbers: dict[Checkpoint, int] = {}
    forks = 0
    for checkpoint in history.checkpoints:
        if checkpoint.namespace or checkpoint in main_line:
            continue
        parent = checkpoint.parent
        if parent in numbers and history.children(parent)[0] is checkpoint:
            numbers[checkpoint] = numbers[parent]
        else:
            forks += 1
            numbers[checkpoint] = forks
    return numbers
