"""Sessions that the real agents record once per test process, and that each test gets a copy of."""

import shutil
from pathlib import Path

from tests.conformance import marked
from tests.conformance.agents import Agent, Recording
from tests.conformance.install import build_once
from tests.conformance.world import World


class Recordings:
    """For one test at a time.

    A session names its project by absolute path, and Synapse keeps its sessions inside the project. So each copy puts
    that one folder back as it was recorded.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.resolve()

    def project(self, name: str) -> Path:
        # Outside the recording's home, whose settings an agent would otherwise take for the project's.
        return self._recorded(name) / "my project"

    def copy_to(self, agent: Agent) -> Recording:
        """Put the agent's marked session into its world, whose project must be `project(agent.key)`."""
        folder = self._recorded(agent.key)
        shutil.rmtree(folder / "my project")
        shutil.copytree(folder / "as recorded", folder / "my project")
        home = folder / "home"
        for pattern in agent.session_files:
            for file in filter(Path.is_file, home.glob(pattern)):
                copy = agent.world.home / file.relative_to(home)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(file, copy)
        session_id = (folder / "id").read_text()
        return Recording(session_id, agent.path(session_id))

    def _recorded(self, name: str) -> Path:
        def record(folder: Path) -> None:
            with World(folder, project=folder / "my project") as world:
                (folder / "id").write_text(marked.record(world.agent(name)).id)
            shutil.copytree(folder / "my project", folder / "as recorded")

        return build_once(self._folder / name, record)
