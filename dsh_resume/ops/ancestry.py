"""Tells which states of a conversation continue which. It looks at their traces, and never at a clock.

States that said the same have the same positions. But a restore may reword the past, a redaction replaces some of it,
and a fork may leave its start out. Such a state has a *base*: the position in another state for which its past stands.

An agent that rewrites its files leaves no dead branch when it goes back. But if one file on this machine had first one
state and then another, the later descends from the earlier all the same.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from dsh_resume.errors import DshError
from dsh_resume.ir import Origin
from dsh_resume.ops.states import State
from dsh_resume.ops.traces import START, Graph, Position


class _Base(NamedTuple):
    """Says that a state's position `own` is the same point of the conversation as `theirs` in `source`."""

    own: Position
    source: State
    theirs: Position


class Ancestry:
    """Compares the states of one conversation."""

    def __init__(self, states: Sequence[State], *, revisions: bool = True) -> None:
        """Without `revisions`, a state that was rewritten stays a head as long as no other holds what it said."""
        self._states, self._revisions = states, revisions
        self._graphs: dict[State, Graph] = {}
        self._bases: dict[State, _Base | None] = {}
        self._lines: dict[State, set[Position]] = {}
        self._inherited: dict[State, set[Position]] = {}

    def heads(self, among: Sequence[State]) -> list[State]:
        """Return those of these states that none of them continues. Of those with the same tip, one stands for all."""
        if len(among) == 1:
            return list(among)
        best = list({self.tip(state): state for state in sorted(among, key=_preference)}.values())
        # What a rewind has left behind goes first. It does not continue the state that the rewind went back to.
        kept = [state for state in best if not any(self._has_abandoned(other, state) for other in best)] or best
        return [state for state in kept if not any(self._follows(other, state) for other in kept)] or kept

    def tip(self, state: State) -> Position:
        """Return the state's position. A copy that nobody continued is where its origin was cut."""
        return self.resolved(state, state.trace.tip)

    def resolved(self, state: State, position: Position) -> Position:
        """Return one of the state's own positions as the state knows it in which that point was first reached."""
        for _ in self._states:  # Counted, since a crafted origin may lead in a circle.
            base = self._base(state)
            if base is None or base.own != position:
                break
            _, state, position = base
        return position

    def continues(self, later: State, earlier: State) -> bool:
        """Return whether `later` has all that `earlier` has, and has gone on or back from there."""
        return self._has_abandoned(later, earlier) or (
            self._follows(later, earlier) and not self._has_abandoned(earlier, later)
        )

    def holds(self, state: State, position: Position) -> bool:
        """Return whether a position is in the state's log, on any branch, or in the past that it stands on."""
        if position == START or position in self._graph(state).parents:
            return True
        if state not in self._inherited:
            base = self._base(state)
            self._inherited[state] = set(self._path(state, base.own)) if base else set()
        return position in self._inherited[state]

    def own_turns(self, state: State, others: Sequence[State]) -> int:
        """Count the prompts on the state's live branch that are on that of none of the others."""
        prompts = {position for other in self._states for position in self._graph(other).prompts}
        return len(prompts.intersection(self._path(state, state.trace.tip)).difference(*map(self._line, others)))

    @cached_property
    def _by_tip(self) -> dict[Position, list[State]]:
        by_tip: dict[Position, list[State]] = {}
        for state in self._states:
            by_tip.setdefault(self.tip(state), []).append(state)
        return by_tip

    def _follows(self, later: State, earlier: State) -> bool:
        """Return whether the earlier tip lies before the later one. Of states with one tip, any may know that."""
        tip = self.tip(earlier)
        return tip != self.tip(later) and any(tip in self._line(equal) for equal in self._by_tip[self.tip(later)])

    def _has_abandoned(self, state: State, other: State) -> bool:
        """Return whether a rewind left the other's tip on a dead branch, and the other has not done the same to it."""
        if later := self._later_revision(state, other):
            return later is state and not self._follows(state, other)
        return self._is_on_dead_branch(other, of=state) and not self._is_on_dead_branch(state, of=other)

    def _later_revision(self, one: State, other: State) -> State | None:
        """Return the one at whose tip a rewritten file was last, if it was at both and kept its first prompt."""
        if not self._revisions or self.tip(one) == self.tip(other):
            return None
        ours, theirs = self._last_revisions(one), self._last_revisions(other)
        for file in ours.keys() & theirs.keys():
            if len(self._line(one) & self._line(other)) > 1:  # A file that was emptied and used again shares `START`.
                return one if ours[file] > theirs[file] else other
        return None

    def _last_revisions(self, state: State) -> dict[object, int]:
        """Return the highest revision of each file among the states that have this one's tip."""
        revisions = sorted((equal.revision, equal.key) for equal in self._by_tip[self.tip(state)] if equal.revision)
        return {(key, name): number for (name, number), key in revisions}

    def _is_on_dead_branch(self, state: State, *, of: State) -> bool:
        tip = self.tip(state)
        if tip == self.tip(of) or self._follows(of, state):
            return False
        return any(self.holds(equal, tip) for equal in self._by_tip[self.tip(of)])

    def _line(self, state: State) -> set[Position]:
        """Return the positions of the live branch: in the state's own words, and in those of its bases."""
        if state not in self._lines:
            tip = state.trace.tip
            self._lines[state] = {*self._graph(state).path(tip), *self._path(state, tip)}
        return self._lines[state]

    def _path(self, state: State, position: Position) -> Iterator[Position]:
        """Yield one of the state's positions and all before it, through the bases."""
        for _ in self._states:
            base = self._base(state)
            for earlier in self._graph(state).path(position):
                if base and earlier == base.own:
                    _, state, position = base
                    break
                yield earlier
            else:
                return

    def _base(self, state: State) -> _Base | None:
        if state not in self._bases:
            trace = state.trace
            if trace.origin and trace.notice is not None:  # A file that ends before our notice has only some of it.
                self._bases[state] = self._restored_from(state, trace.origin, trace.notice)
            else:
                self._bases[state] = self._copied_from(state) if trace.is_redacted or trace.opening else None
        return self._bases[state]

    def _restored_from(self, copy: State, origin: Origin, notice: Position) -> _Base | None:
        """Return where a restore cut its origin, if a state here shows that."""
        for source in self._states:
            if source is not copy and source.contains(origin.snapshot):
                cut = self._graph(source).position_of(origin.leaf)
                # A reader may end a log with a node that it leaves out, or changes, once the session has grown.
                if cut is None or source.is_rewritable:
                    with suppress(DshError):
                        cut = source.trace_at(origin.snapshot).graph().position_of(origin.leaf)
                return None if cut is None else _Base(notice, source, cut)
        # The snapshot is gone. A node's id may be a line number, which the session could have used again since.
        for source in self._states:
            if source is not copy and source.key == (origin.adapter, origin.session_id):
                graph = self._graph(source)
                cut = graph.position_of(origin.leaf)
                if cut is not None and graph.last_prompt(cut) == self._graph(copy).last_prompt(notice):
                    return _Base(notice, source, cut)
        return None

    def _copied_from(self, copy: State) -> _Base | None:
        """Return the last node that a redacted copy, or a fork that begins with a summary, has from a fuller state."""
        trace = copy.trace

        def is_fuller(other: State) -> bool:
            if other.key.adapter != copy.key.adapter or other.trace.is_redacted:
                return False
            if trace.is_redacted:
                return not set(other.trace.seeds).isdisjoint(trace.seeds)
            return other.trace.opening != trace.opening and trace.opening in self._graph(other).nodes

        sources = list(filter(is_fuller, self._states))
        for node, position in reversed(self._graph(copy).nodes.items()):
            for source in sources:
                if node in self._graph(source).nodes:
                    return _Base(position, source, self._graph(source).nodes[node])
        return None

    def _graph(self, state: State) -> Graph:
        if state not in self._graphs:
            self._graphs[state] = state.trace.graph()
        return self._graphs[state]


def _preference(state: State) -> tuple[object, ...]:
    """Order states with the same tip: the original before a copy, then the fuller one, then the agent's own file."""
    trace = state.trace
    is_original = not trace.is_redacted, not trace.is_untouched_copy
    return (
        *is_original,
        state.revision[1] if state.revision else -1,
        trace.depth,
        bool(state.session),
        state.has_files,
        trace.size,
        state.key,
    )
