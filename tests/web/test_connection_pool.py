from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from django.db import connections

from webapp.connection_pool import pool_connections, release_connection

REQUEST_COUNT = 6


def test_more_requests_wait_at_once_than_there_are_connections():
    barrier = Barrier(REQUEST_COUNT)
    in_use, used = set(), set()

    def use_connection():
        connection = connections["default"]
        assert connection not in in_use
        in_use.add(connection)
        used.add(connection)
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
        in_use.remove(connection)

    def handle_request(environ, start_response):
        use_connection()
        with release_connection():
            barrier.wait(timeout=30)
        use_connection()
        return [b"done"]

    application = pool_connections(handle_request, size=2)
    with ThreadPoolExecutor(REQUEST_COUNT) as threads:
        responses = list(threads.map(lambda _: application({}, None), range(REQUEST_COUNT)))
    for connection in used:
        connection.close()
    assert responses == [[b"done"]] * REQUEST_COUNT
    assert len(used) <= 2


def test_failed_request_returns_its_connection():
    application = pool_connections(lambda environ, _: environ["body"], size=1)
    with ThreadPoolExecutor(1) as threads:
        assert isinstance(threads.submit(application, {}, None).exception(30), KeyError)
        assert threads.submit(application, {"body": [b"done"]}, None).result(30) == [b"done"]
