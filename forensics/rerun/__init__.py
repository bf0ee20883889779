"""`compare` replays a thread on old code and new. `verify`, `impact` and `what_if` choose the threads and edits."""
