"""Adapters with one fault each, and a sound one that only reads. Each is registered under its `name`."""

import json

from msgspec import structs

from dsh_plaintext import Plaintext
from dsh_resume.ir import Head, Report, Text
from dsh_resume.sdk import write_new


class Trims(Plaintext):
    name, caught_by = "trims", "test_any_text_comes_back"

    def write(self, transcript, target):
        nodes = [node.with_parts([Text(node.text.strip())]) for node in transcript.nodes]
        return super().write(transcript._replace(nodes=nodes), target)


class Untitled(Plaintext):
    name, caught_by = "untitled", "test_the_title_comes_back"

    def write(self, transcript, target):
        return super().write(transcript._replace(title=""), target)


class Rootless(Plaintext):
    name, caught_by = "rootless", "test_the_origin_comes_back"

    def write(self, transcript, target):
        return super().write(transcript._replace(origin=None), target)


class OneId(Plaintext):
    name, caught_by = "oneid", "test_each_restore_is_a_new_session_and_leaves_the_others"

    def target(self, cwd, now):
        return structs.replace(super().target(cwd, now), session_id="always")


class Overwrites(Plaintext):
    name, caught_by = "overwrites", "test_a_session_in_the_way_is_not_overwritten"

    def install(self, records, transcript, target, report):
        target.path.unlink(missing_ok=True)
        write_new(target.path, records)


class Public(Plaintext):
    name, caught_by = "public", "test_new_files_are_private"

    def install(self, records, transcript, target, report):
        write_new(target.path, records)
        target.path.chmod(0o644)


class Litters(Plaintext):
    name, caught_by = "litters", "test_a_failed_write_leaves_nothing"

    def install(self, records, transcript, target, report):
        write_new(target.path, [])
        with target.path.open("ab") as file:
            file.writelines(records)


class Meddles(Plaintext):
    name, caught_by = "meddles", "test_listing_and_capturing_change_nothing"

    def collect(self, source):
        with source.path.open("ab") as file:
            file.write(b"\n")
        return super().collect(source)


class Greedy(Plaintext):
    name, caught_by = "greedy", "test_other_files_are_not_claimed"

    def recognise(self, path, thread):
        return path


class Brittle(Plaintext):
    name, caught_by = "brittle", "test_damaged_streams_never_crash_the_reader"

    def read(self, streams, report):
        with streams[0].open() as file:
            file.read().decode()
        return super().read(streams, report)


class Silent(Plaintext):
    name, caught_by = "silent", "test_a_bad_record_costs_only_itself_and_leaves_a_note"

    def read(self, streams, report):
        return super().read(streams, Report())


class Renumbers(Plaintext):
    name, caught_by = "renumbers", "test_a_longer_session_extends_a_shorter"

    def read(self, streams, report):
        nodes = list(super().read(streams, report))
        yield from (structs.replace(node, id=f"{node.id}/{len(nodes)}") for node in nodes)
        return Head()


class Boasts(Plaintext):
    name, caught_by = "boasts", "test_a_pasted_image_comes_back"
    capabilities = frozenset({"read", "write", "images"})


class NoSample(Plaintext):
    name, caught_by = "nosample", "test_a_session_is_listed_with_its_project"
    capabilities = frozenset({"read"})


class ReadOnly(Plaintext):
    name = "readonly"
    capabilities = frozenset({"read"})
    options = ("folder",)

    @property
    def session_dir(self):
        return self.setup.home / self.setup.options.get("folder", "elsewhere")

    @classmethod
    def contract_setup(cls, home, project):
        header = f'plaintext-chat {{"id": "sample", "cwd": {json.dumps(str(project))}}}\n'
        write_new(home / "chats" / "sample.txt", [header.encode(), b"== user 2026-01-05\n| Hello\n"])
        return {"folder": "chats"}
