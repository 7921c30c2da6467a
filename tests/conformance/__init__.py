"""Real agents, strict mock models and a scratch home: the proof that a restored session works.

From a script, with the checkout on `sys.path`:

    from tests.conformance import marked
    from tests.conformance.mocks import Reply
    from tests.conformance.world import World

    with World() as world:  # World(folder) keeps the files
        cc, pi = world.agent("cc"), world.agent("pi")
        session = cc.record("list the files", [Reply(calls=[cc.run("ls")]), Reply("Done.")])
        print(session.id, session.path)  # marked.record(cc) makes one with all 13 kinds of content

        snapshot = world.dsh_json("capture", "--adapter", "cc")
        restored = world.dsh_json("restore", snapshot["id"], "--adapter", "pi")

        request = pi.resume(restored["session_id"], "go on")  # what the model received
        print(request.problems, request.refused, request.items, list(request.tools))

        with pi.tui(restored["session_id"]) as terminal:  # or pi.picker()
            print(terminal.wait_for("Done."))

To try a file of your own, put it under `world.home`, with `world.project` as its cwd, and resume its id.
"""
