"""Every page and file of the dashboard. None is part of the OpenAPI spec."""

from fastapi import APIRouter, Request, Response

from apportion_app.dashboard import (
    closer_look,
    custody,
    erasing,
    job_page,
    listing,
    sign_in,
    study_pages,
    trial,
)
from apportion_app.dashboard.pages import ASSETS, PageRoute, redirect
from apportion_app.dashboard.sessions import HOME
from apportion_store.errors import NotFound

router = APIRouter(include_in_schema=False, route_class=PageRoute)
for pages in (sign_in, listing, study_pages, trial, job_page, closer_look, custody, erasing):
    router.include_router(pages.router)


@router.get("/")
async def lead_to_dashboard() -> Response:
    return redirect()


@router.get(HOME + "/{path:path}")
async def get_asset(path: str, request: Request) -> Response:
    if not path:
        return redirect()
    if path not in ASSETS:
        raise NotFound("there is no page at this address")
    asset = ASSETS[path]
    current = request.query_params.get("v") == asset.version
    headers = {"Cache-Control": "max-age=31536000, immutable"} if current else None
    return Response(asset.content, headers=headers, media_type=asset.media_type)
