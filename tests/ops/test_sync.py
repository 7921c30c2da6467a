"""Tests `dsh sync` between two machines."""


def titles(conversations):
    return [(each["title"], each["turns"]) for each in conversations]


def test_two_machines_take_turns_by_sync_and_resume_alone(dsh, desk):
    desk.begin("cc", "Turn 1")
    for number, machine in enumerate(["home", "office"] * 2, 1):
        left = dsh.json("sync")
        assert (titles(left["sent"]), left["received"]) == ([("Turn 1", number)], [])
        desk.go_to(machine)
        arrived = dsh.json("sync")
        assert (titles(arrived["received"]), arrived["sent"]) == ([("Turn 1", number)], [])
        resumed = dsh.json("resume")
        assert dsh("sync").out == "Synced with drive: nothing new.\n"
        assert desk.prompts(resumed) == [f"Turn {each}" for each in range(1, number + 1)]
        desk.player(resumed).turn(f"Turn {number + 1}")
    assert list(map(len, desk.heads())) == [1]
