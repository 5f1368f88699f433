"""The routes, and the status of each kind of failure."""

from pathlib import Path

from flask import Flask, Response, jsonify, request
from werkzeug.exceptions import HTTPException

from segkit.core.errors import InputError, SegkitError
from segkit.serving.answers import Json, ServedModel
from segkit.serving.hosts import Hosts
from segkit.serving.uploads import content_of

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_app(model: ServedModel, hosts: Hosts) -> Flask:
    app = Flask(__name__, static_folder=None)

    @app.before_request
    def refuse_other_sites() -> None:
        hosts.refuse_foreign(request.headers.get("Host", ""), request.headers.get("Origin"))

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    @app.get("/")
    def page() -> Response:
        return _file("page.html", "text/html")

    @app.get("/page.css")
    def style() -> Response:
        return _file("page.css", "text/css")

    @app.get("/page.js")
    def script() -> Response:
        return _file("page.js", "text/javascript")

    @app.get("/model")
    def describe() -> Json:
        return model.describe()

    @app.post("/mask")
    def mask() -> Response:
        return Response(model.mask(content_of(request)), mimetype="image/png")

    @app.post("/predict")
    def predict() -> Json:
        return model.predict(content_of(request))

    @app.post("/view")
    def view() -> Json:
        return model.view(content_of(request))

    @app.post("/attention")
    def attention() -> Json:
        x, y = request.args.get("x", type=int), request.args.get("y", type=int)
        if x is None or y is None:
            raise InputError("Say which pixel, in whole numbers from the top left: /attention?x=120&y=80")
        return model.attention(content_of(request), x, y)

    @app.errorhandler(SegkitError)
    def explain(error: SegkitError) -> tuple[Response, int]:
        return jsonify(error=str(error)), 400 if isinstance(error, InputError) else 500

    @app.errorhandler(HTTPException)  # Flask also turns any other exception into one, after it has logged it
    def explain_status(error: HTTPException) -> tuple[Response, int]:
        return jsonify(error=error.description), error.code or 500

    return app


def _file(name: str, mimetype: str) -> Response:
    return Response(Path(__file__).with_name(name).read_bytes(), mimetype=mimetype)
