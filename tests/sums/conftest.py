from tests.counts.conftest import lean_host, quick_compilation

__all__ = ["lean_host", "quick_compilation"]
