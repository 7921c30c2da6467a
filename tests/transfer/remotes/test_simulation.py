"""Once the faults stop, all machines agree on snapshots, heads, names and deletions."""

from contextlib import closing

import pytest

from tests.transfer.remotes.simulation import Simulation

SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(3, 100))]


@pytest.mark.parametrize("seed", SEEDS)
def test_machines_converge(dsh, tmp_path, monkeypatch, seed):
    with closing(Simulation(tmp_path, seed, monkeypatch)) as simulation:
        try:
            simulation.run(steps=120)
            simulation.settle()
            simulation.check()
        except Exception as error:
            error.add_note("\n".join(simulation.story))
            raise
    assert simulation.done["sync"] > 0
