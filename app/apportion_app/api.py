"""The FastAPI application and its OpenAPI spec."""

from importlib.metadata import version
from typing import Any

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline
from pydantic.json_schema import models_json_schema

from apportion_app.bodies import StudyRequest
from apportion_app.dashboard import routes as dashboard
from apportion_app.middleware import RequestLog
from apportion_app.problems import Problem, answer_with_problems
from apportion_app.routes import deployment, erasure, exports, jobs, lists, reanalyses, records, studies


def create_app() -> FastAPI:
    """Set `state.service` before serving it."""
    app = FastAPIOffline(
        title="Apportion",
        summary="Which parts of a conversation made a language model give its answer?",
        version=version("apportion"),
        lifespan=lambda app: app.state.service.running(),
        generate_unique_id_function=lambda route: route.name,
        separate_input_output_schemas=False,
        redoc_url=None,
        static_url="/docs/static",
        # It would export queries and exception messages, which can hold callers' text.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    declared = app.openapi
    app.openapi = lambda: _completed(declared())  # type: ignore[method-assign]
    app.add_middleware(RequestLog)
    answer_with_problems(app)
    for routes in (jobs, studies, records, reanalyses, lists, exports, erasure, deployment, dashboard):
        app.include_router(routes.router)
    return app


def _completed(spec: dict[str, Any]) -> dict[str, Any]:
    """With the schemas of problems and of a study's body, which FastAPI itself never handles."""
    _, more = models_json_schema(
        [(Problem, "validation"), (StudyRequest, "validation")], ref_template="#/components/schemas/{model}"
    )
    spec["components"]["schemas"] = more["$defs"] | spec["components"]["schemas"]
    return spec
