"""Schemathesis sends what the OpenAPI document allows, and what it does not, and finds no 500."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from support.console import CUSTOMER, call_of

schemathesis = pytest.importorskip("schemathesis")
EXAMPLES = int(os.environ.get("EXAMPLES", 12))


@pytest.mark.timeout(3600)
def test_no_generated_request_fails(console):
    from schemathesis.specs.openapi.checks import response_schema_conformance

    agents = [console.start("dispute", CUSTOMER, 500), console.start("dispute", CUSTOMER, 50)]
    known = {"id": [case.ref for case in agents], "call": [call_of(agents[0])]}
    schema = schemathesis.openapi.from_dict(console.http().get("/api/v1/openapi.json").json())
    headers, statuses = {"Authorization": f"Bearer {console.token('admin')}"}, set()
    operations = [one.ok() for one in schema.get_all_operations()]
    for operation in sorted(operations, key=lambda one: one.path.endswith("/cancel")):
        cases = st.one_of(operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)

        @settings(
            max_examples=EXAMPLES,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(cases, st.sampled_from([0, 1, 0, 1, None]))
        def send(case, which):
            for name in known.keys() & (case.path_parameters or {}).keys() if which is not None else ():
                case.path_parameters[name] = known[name][which % len(known[name])]
            never_wait = {"follow": "false", "wait": 0, "timeout": 0}
            response = case.call(base_url=console.url, headers=headers, params=never_wait)
            statuses.add(response.status_code)
            assert response.status_code < 500 or response.status_code == 504, response.text
            case.validate_response(response, checks=[response_schema_conformance])

        send()
    assert len(operations) > 30 and statuses >= {200, 201, 202, 404, 409, 422}
