"""Trace an agent across a hibernation. Needs opentelemetry-sdk. Run: python examples/traced_refund.py"""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

import hibernate
from hibernate.contrib.otel import instrument


def one_line(span) -> str:
    links = "".join(
        f", {link.attributes['hibernate.link']} {link.context.trace_id:032x}" for link in span.links
    )
    return f"{span.context.trace_id:032x} {span.name}{links}\n"


provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(ConsoleSpanExporter(formatter=one_line)))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("refunds")
instrument()


@hibernate.tool
def refund(customer: str, cents: int) -> str:
    with tracer.start_as_current_span("POST /refunds"):  # A child of the span `tool refund`.
        return f"refunded {cents} cents"


@hibernate.agent
async def dispute(customer: str) -> str:
    await hibernate.sleep(3)  # Longer than it lingers, so there are two wakes.
    return await refund(customer, 4900)


if __name__ == "__main__":
    os.environ.setdefault("HIBERNATE_LINGER_SECONDS", "1")
    with tracer.start_as_current_span("POST /disputes"):
        print(hibernate.run(dispute, "ada@example.com"))
