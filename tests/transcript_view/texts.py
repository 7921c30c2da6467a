"""Content for pages: an image, and texts that a careless page would take for markup."""

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
MARKUP = (
    "</pre></details></title><script>document.title = 'ran'</script>",
    '"><img src="dot.png" onerror="document.title = 1">',
    "![picture](https://pictures.invalid/a.png)",
    "[click](javascript:document.title=1)",
    "<style>body { display: none }</style> <!-- open",
    "[name]: https://links.invalid/",
    "``````",
)


def image(data=PNG, media_type="image/png"):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def put_everywhere(session, text):
    session.record("custom-title", customTitle=text)
    session.user(text)
    session.assistant({"type": "thinking", "thinking": text, "signature": "c2ln"}, text)
    session.call("Bash", {"command": text}, text)
    session.call("Read", {"file_path": f"{text}.py"}, text)
    session.call("Edit", {"file_path": f"{text}.html", "old_string": "a", "new_string": text})
    session.call(text, {text: text}, [image(text, text)])
    session.compact(text)
    session.turn("The end")
