"""uvicorn's fast HTTP parser, with the limit that its slow one has."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 2**16


class BoundedHeaders(HttpToolsProtocol):
    """Ends a connection whose headers or trailers go on and on: httptools keeps them."""

    _unparsed = 0  # bytes since the last piece of a body, or the end of a request

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > MAX_HEADER_BYTES:
            self.transport.close()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._unparsed = 0
        super().on_message_complete()
