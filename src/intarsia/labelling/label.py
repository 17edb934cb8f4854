"""`label`: a page on this machine for labelling a folder of images."""

import logging
import mimetypes
import secrets
import socket
import threading
import webbrowser
from pathlib import Path
from typing import Any, Self

from waitress import wasyncore
from waitress.server import create_server

from intarsia.data.options import DataOptions, GivenClasses, GivenVoid
from intarsia.errors import IntarsiaError
from intarsia.labelling.guards import LOOPBACK, MOST_UPLOAD_BYTES, guarded
from intarsia.labelling.routes import create_app
from intarsia.labelling.workspace import Workspace
from intarsia.utils.files import PathLike

THREADS = 8  # more than the six requests that a browser makes at once, so a save never waits for a thread
POLL_SECONDS = 0.1


class LabelServer:
    """A running labelling page. As a context manager, it closes at the end of the block.

    Args:
        workspace: The folder that is being labelled.
        listener: A socket that is bound to the loopback address.

    Attributes:
        url: The address to open, which holds the secret token.
        folder: Where the labels are saved.
        was_interrupted: Whether Ctrl-C has closed it.
    """

    def __init__(self, workspace: Workspace, listener: socket.socket) -> None:
        token = secrets.token_urlsafe(24)
        self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}/{token}/"
        self.folder: Path = workspace.folder.path
        self.was_interrupted = False
        self._workspace = workspace
        self._closing = threading.Event()
        self._connections: dict[int, Any] = {}
        mimetypes.add_type("text/javascript", ".js")  # Windows may call it plain text, which a browser will not run
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # it warns whenever a request has to wait
        self._server = create_server(
            guarded(create_app(workspace), token),
            map=self._connections,
            sockets=[listener],
            threads=THREADS,
            max_request_body_size=MOST_UPLOAD_BYTES + 1,  # it refuses this size itself
        )
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Serve until Ctrl-C, and then close."""
        try:
            while not self._closing.wait(POLL_SECONDS):
                pass
        except KeyboardInterrupt:
            self.was_interrupted = True
        finally:
            self.close()

    def close(self) -> None:
        """Stop serving, and stop any training. All labels are saved already."""
        self._closing.set()
        self._thread.join()
        self._workspace.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self) -> None:
        """Waitress's own `run` can be ended only by a signal."""
        while not self._closing.is_set():
            wasyncore.loop(timeout=POLL_SECONDS, map=self._connections, count=1)
        self._server.task_dispatcher.shutdown()  # lets a save that is under way finish
        wasyncore.close_all(self._connections)


def label(
    data: PathLike,
    *,
    classes: GivenClasses | None = None,
    model: PathLike | None = None,
    port: int = 0,
    recipe: PathLike | None = None,
    format: str | None = None,
    void: GivenVoid = (),
    browser: bool = True,
    wait: bool = True,
) -> LabelServer:
    """Open a page for labelling a folder of images, which may have no labels, some or all.

    Args:
        data: The folder or its manifest. Labels are saved in its `intarsia-labels/`, where every command finds them.
        classes: The names of classes to add, or a class table file. They also name masks' values that have no names.
        model: A model that makes the suggestions and finds label errors.
        port: The port on the loopback address. By default any free one.
        recipe: A named recipe or a TOML file, for the Train button.
        format: The format of the existing labels, if the guess is wrong.
        void: Values or classes of the existing labels to ignore.
        browser: Whether to open the page in the default browser.
        wait: Whether to print the address and serve until Ctrl-C. Otherwise it serves in the background until closed.
    """
    if isinstance(classes, str) and not Path(classes).suffix and not Path(classes).is_file():
        classes = classes.split(",")  # a single name is no file
    options = DataOptions.parse(format, classes, void)
    stated = {"--format": format, "--void": ",".join(options.void), "--recipe": recipe}
    train_options = [word for option, value in stated.items() if value for word in (option, str(value))]

    listener = _listen(port)
    try:
        server = LabelServer(Workspace(data, options, model, train_options), listener)
    except BaseException:
        listener.close()
        raise
    if browser:
        threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
    if wait:
        print(f"Open {server.url}\nEach stroke is saved at once. Press Ctrl-C to stop.", flush=True)
        server.wait()
    return server


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError) as error:
        raise IntarsiaError(f"Port {port} cannot be used: {error}. Choose another --port, or leave it out.") from None
