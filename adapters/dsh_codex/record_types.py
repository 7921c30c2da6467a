"""Classes every type of line, item, event and block that Codex writes or once wrote. Any other is unknown."""

BOOKKEEPING_LINES = frozenset(
    {
        "session_meta",
        "turn_context",
        "world_state",  # What Codex has told the model of its set-up.
        "token_usage_record",
        "dynamic_tools_updated",
        "inter_agent_communication_metadata",
        "retained_context",  # Copies of the user's answers, for the model that reviews approvals.
        "security_risk_score",
        "realtime_item",  # The screen's record of a voice session. What that hands to the model is a message.
    }
)
"""The other lines are `response_item`, `compacted`, `inter_agent_communication` and `event_msg`."""

OUTPUT_TYPES = {
    "function_call": "function_call_output",
    "local_shell_call": "function_call_output",
    "custom_tool_call": "custom_tool_call_output",
    "tool_search_call": "tool_search_output",
}
"""The items that are calls, each with the item that answers it."""

MESSAGE_ITEMS = frozenset({"message", "agent_message"})

HOSTED_ITEMS = frozenset({"web_search_call", "image_generation_call"})
"""The tools that the provider runs. One item is both the call and its result."""

SEALED_ITEMS = frozenset({"compaction", "compaction_summary", "context_compaction"})

BOOKKEEPING_ITEMS = frozenset({"additional_tools", "configuration_update", "compaction_trigger", "ghost_snapshot"})

ITEMS = MESSAGE_ITEMS.union(
    {"reasoning"}, OUTPUT_TYPES, OUTPUT_TYPES.values(), HOSTED_ITEMS, SEALED_ITEMS, BOOKKEEPING_ITEMS
)

BARE_ITEMS = frozenset({"message", "reasoning", "web_search_call", *OUTPUT_TYPES, *OUTPUT_TYPES.values()})
"""The items that are lines of their own in the format of 2025."""

BLOCKS = frozenset({"input_text", "output_text", "input_image", "input_audio", "encrypted_content"})
"""The parts of a message or an output. Codex silently skips an item that has any other."""

DISPLAY_EVENTS = frozenset(
    {"item_completed", "exec_command_end", "patch_apply_end", "mcp_tool_call_end", "collab_agent_spawn_end"}
)
"""The events that tell more of a tool's run than the model's output does."""

_EVENTS_BY_PURPOSE = {
    "the state of the thread and its turns": """
        session_configured task_started task_complete turn_started turn_complete turn_aborted shutdown_complete
        thread_settings_applied thread_name_updated thread_rolled_back thread_goal_updated thread_queue_changed
        entered_review_mode exited_review_mode context_compacted token_count undo_started undo_completed
        environment_connected environment_disconnected auth_recovery_started auth_recovery_completed
        mcp_startup_update mcp_startup_complete skills_update_available
    """,
    "the screen's copy of a message": """
        user_message agent_message agent_reasoning agent_reasoning_raw_content agent_reasoning_section_break
        agent_message_content_delta reasoning_content_delta reasoning_raw_content_delta plan_delta
        item_started raw_response_item raw_response_completed
    """,
    "the screen's copy of a call": """
        exec_command_begin exec_command_output_delta terminal_interaction patch_apply_begin patch_apply_updated
        turn_diff plan_update view_image_tool_call mcp_tool_call_begin web_search_begin web_search_end
        image_generation_begin image_generation_end dynamic_tool_call_request dynamic_tool_call_response
        hook_started hook_completed sub_agent_activity collab_agent_spawn_begin collab_agent_interaction_begin
        collab_agent_interaction_end collab_waiting_begin collab_waiting_end collab_close_begin collab_close_end
        collab_resume_begin collab_resume_end
    """,
    "a question to the user, whose answer is in the call's output": """
        exec_approval_request apply_patch_approval_request request_permissions request_user_input
        elicitation_request elicitation_abandoned guardian_assessment
    """,
    "a notice to the user": """
        error stream_error warning guardian_warning deprecation_notice background_event model_reroute
        model_verification turn_moderation_metadata safety_buffering
    """,
    "a voice session's connection": """
        realtime_conversation_started realtime_conversation_realtime realtime_conversation_closed
        realtime_conversation_sdp realtime_conversation_list_voices_response
    """,
}

EVENTS = DISPLAY_EVENTS.union(*(names.split() for names in _EVENTS_BY_PURPOSE.values()))
"""Every `event_msg`. The model is sent none of them."""
