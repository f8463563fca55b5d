"""The runtime's own generated code: worker threads, the allocator of results, and the call path.

Each part is compiled at most once in a process, and lives as long as it. Plans and routes reach it as packed records.
"""
