"""What the model services ask of a conversation, written apart from the window's own code."""

FROM_THE_MODEL = ("reasoning", "function_call", "assistant")


def plain(message):
    return message if isinstance(message, dict) else message.model_dump(exclude_none=True)


def chat_problem(messages):
    """Results come directly after their call, one for each."""
    waiting = []
    for message in map(plain, messages):
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "A message with role 'tool' must answer a preceding message with 'tool_calls'."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            break
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    return f"These tool_call_ids have no response message: {', '.join(waiting)}" if waiting else None


def responses_problem(items):
    """A call has an output after it, and reasoning is followed by what it led to."""
    items, waiting = list(map(plain, items)), []
    for item, following in zip(items, [*items[1:], {}], strict=False):
        kind = item.get("type")
        if kind == "function_call":
            waiting.append(item["call_id"])
        elif kind == "function_call_output":
            if item["call_id"] not in waiting:
                return f"No tool call found for {item['call_id']}."
            waiting.remove(item["call_id"])
        elif kind == "reasoning" and following.get("type", following.get("role")) not in FROM_THE_MODEL:
            return "Reasoning was provided without its following item."
    return f"No tool output found for {waiting}." if waiting else None


def anthropic_problem(messages):
    """The user's next turn, which may be several messages, begins with a result for each call."""
    waiting = []
    for message in map(plain, messages):
        content = message["content"]
        if message["role"] == "assistant" and waiting:
            break
        for block in [{"type": "text"}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                waiting.append(block["id"])
            elif block["type"] == "tool_result":
                if block["tool_use_id"] not in waiting:
                    return f"Unexpected tool_use_id {block['tool_use_id']}."
                waiting.remove(block["tool_use_id"])
            elif message["role"] == "user" and waiting:
                return "Text comes before a tool_result."
    return f"tool_use without tool_result: {waiting}" if waiting else None
