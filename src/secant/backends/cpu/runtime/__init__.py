"""Running a compiled program: linking, memory, schedules and the thread pool."""
