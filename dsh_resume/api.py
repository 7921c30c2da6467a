"""The public functions and their result types. The command line calls these very functions.

Each does what the command of its name does, and raises `DshError` where that fails. Each takes an optional `runtime`,
which says for which user and in which folder it works; by default those of this process.
"""

from dsh_resume.errors import Ambiguous, DshError, NotFound
from dsh_resume.ir import Note
from dsh_resume.ops.capture import CapturedAll, capture, capture_all
from dsh_resume.ops.conversations import ConversationInfo
from dsh_resume.ops.daemon import (
    DaemonChange,
    DaemonStatus,
    ServiceChange,
    daemon_status,
    install_daemon,
    start_daemon,
    stop_daemon,
    uninstall_daemon,
)
from dsh_resume.ops.diff import Comparison, diff
from dsh_resume.ops.doctor import Checkup, doctor
from dsh_resume.ops.export import Exported, export
from dsh_resume.ops.find import FoundConversation, find
from dsh_resume.ops.forget import ForgetPlan, Forgotten, forget
from dsh_resume.ops.gc import Collected, gc
from dsh_resume.ops.handoff import HandoffInfo, SavedHandoff, save_handoff, show_handoff
from dsh_resume.ops.handoff_install import HandoffComponent, install_handoff, uninstall_handoff
from dsh_resume.ops.hooks import HookStatus, hooks_status, install_hooks, uninstall_hooks
from dsh_resume.ops.host_log import HostLogRepair, diagnose_log, repair_log
from dsh_resume.ops.import_ import Imported, import_file
from dsh_resume.ops.init import Initialised, adapters, init
from dsh_resume.ops.init_setup import SetUpChange, set_up, uninstall
from dsh_resume.ops.inspect import Inspection, TranscriptEntry, inspect, transcript
from dsh_resume.ops.list_ import snapshots
from dsh_resume.ops.log import Lineage, log
from dsh_resume.ops.mcp_install import McpStatus, install_mcp, mcp_status, uninstall_mcp
from dsh_resume.ops.pull import Pulled, pull
from dsh_resume.ops.push import Pushed, push
from dsh_resume.ops.refs import SnapshotInfo
from dsh_resume.ops.registry import AdapterInfo
from dsh_resume.ops.remote import RemoteInfo, add_remote, remotes, remove_remote
from dsh_resume.ops.repair import Repaired, repair
from dsh_resume.ops.restore import Restored, restore, switch
from dsh_resume.ops.restore_original import restore_original, restore_originals
from dsh_resume.ops.resume import Resumed, resume
from dsh_resume.ops.runtime import Runtime
from dsh_resume.ops.search import SearchHit, recover_file, search
from dsh_resume.ops.search_folder import FolderHit, search_folder
from dsh_resume.ops.secret_scan import SecretsFound
from dsh_resume.ops.sessions import SessionInfo, sessions
from dsh_resume.ops.show import Shown, show
from dsh_resume.ops.snapshot_writer import Captured
from dsh_resume.ops.stats import stats
from dsh_resume.ops.stats_model import Stats
from dsh_resume.ops.status import Status, status
from dsh_resume.ops.sync import Synced, sync
from dsh_resume.ops.tag import Tagged, tag, untag
from dsh_resume.ops.tidy import UnusedSession, tidy
from dsh_resume.ops.undo import Undone, undo
from dsh_resume.ops.verify import Verified, verify
from dsh_resume.sdk.host_log import HostLogDiagnosis

__all__ = [
    "AdapterInfo",
    "Ambiguous",
    "Captured",
    "CapturedAll",
    "Checkup",
    "Collected",
    "Comparison",
    "ConversationInfo",
    "DaemonChange",
    "DaemonStatus",
    "DshError",
    "Exported",
    "FolderHit",
    "ForgetPlan",
    "Forgotten",
    "FoundConversation",
    "HandoffComponent",
    "HandoffInfo",
    "HookStatus",
    "HostLogDiagnosis",
    "HostLogRepair",
    "Imported",
    "Initialised",
    "Inspection",
    "Lineage",
    "McpStatus",
    "NotFound",
    "Note",
    "Pulled",
    "Pushed",
    "RemoteInfo",
    "Repaired",
    "Restored",
    "Resumed",
    "Runtime",
    "SavedHandoff",
    "SearchHit",
    "SecretsFound",
    "ServiceChange",
    "SessionInfo",
    "SetUpChange",
    "Shown",
    "SnapshotInfo",
    "Stats",
    "Status",
    "Synced",
    "Tagged",
    "TranscriptEntry",
    "Undone",
    "UnusedSession",
    "Verified",
    "adapters",
    "add_remote",
    "capture",
    "capture_all",
    "daemon_status",
    "diagnose_log",
    "diff",
    "doctor",
    "export",
    "find",
    "forget",
    "gc",
    "hooks_status",
    "import_file",
    "init",
    "inspect",
    "install_daemon",
    "install_handoff",
    "install_hooks",
    "install_mcp",
    "log",
    "mcp_status",
    "pull",
    "push",
    "recover_file",
    "remotes",
    "remove_remote",
    "repair",
    "repair_log",
    "restore",
    "restore_original",
    "restore_originals",
    "resume",
    "save_handoff",
    "search",
    "search_folder",
    "sessions",
    "set_up",
    "show",
    "show_handoff",
    "snapshots",
    "start_daemon",
    "stats",
    "status",
    "stop_daemon",
    "switch",
    "sync",
    "tag",
    "tidy",
    "transcript",
    "undo",
    "uninstall",
    "uninstall_daemon",
    "uninstall_handoff",
    "uninstall_hooks",
    "uninstall_mcp",
    "untag",
    "verify",
]
