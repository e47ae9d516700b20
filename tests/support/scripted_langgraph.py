"""A LangGraph graph on a scripted model. See scripted_pydantic_ai.py."""

import inspect
import uuid
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, ToolRuntime, tools_condition

from hibernate.contrib._steps import in_agent
from hibernate.contrib.langgraph import HibernateSaver, run_graph

Context = ToolRuntime[Any, Any]


class Scripted(BaseChatModel):
    script: Any = ()
    log: Any = None
    model: str = "model"
    _llm_type = "scripted"

    def _generate(self, messages, stop=None, run_manager=None):
        start = max(at for at, message in enumerate(messages) if message.type == "human")
        said = [message.text for message in messages[start:] if message.type == "tool"]
        turn = sum(message.type == "ai" for message in messages[start:])
        self.log(f"{self.model} {turn}")
        asked = [*self.script, []][turn]
        message = AIMessage(
            "" if asked else " | ".join(said or [messages[start].text]),
            tool_calls=[{"name": name, "args": given, "id": uuid.uuid4().hex} for name, given in asked],
            usage_metadata={"input_tokens": 1, "output_tokens": 0, "total_tokens": 1},
            response_metadata={"model_name": "scripted"},
        )
        return ChatResult(generations=[ChatGeneration(message=message)])

    def _stream(self, messages, stop=None, run_manager=None):
        for letter in self._generate(messages).generations[0].text:
            yield ChatGenerationChunk(message=AIMessageChunk(letter))


class Built(NamedTuple):
    graph: Any
    effects: Any


def build(script, tools, log, *, effects=None, logs_as="model", handle_tool_errors=True, **options):
    model = Scripted(script=script, log=log, model=logs_as)

    async def think(state):
        return {"messages": [await model.ainvoke(state["messages"])]}

    for function in filter(inspect.isroutine, tools):
        function.__doc__ = function.__doc__ or "A tool."
    builder = StateGraph(MessagesState).add_node(think)
    builder.add_node("tools", ToolNode(tools, handle_tool_errors=handle_tool_errors, **options))
    builder.add_edge(START, "think").add_conditional_edges("think", tools_condition)
    graph = builder.add_edge("tools", "think").compile(checkpointer=HibernateSaver())
    if not in_agent():
        globals()["GRAPH"] = graph  # A snapshot needs a module that holds it.
    return Built(graph, effects)


def run(built, prompt, *, config=None, context=None):
    input = {"messages": [prompt]}
    if in_agent():
        return run_graph(built.graph, input, config, context=context, effects=built.effects)
    graph = built.graph.copy({"checkpointer": InMemorySaver()})
    return graph.ainvoke(input, {"thread_id": "plain"}, context=context)


def output(state):
    return state["messages"][-1].text


def usage(state):
    return sum(
        message.usage_metadata["total_tokens"] for message in state["messages"] if message.type == "ai"
    )


def context_of(given):
    return given.context


spend = None  # LangChain counts usage in a callback. See test_langgraph_behaviour.py.


def failure(error):
    return error
