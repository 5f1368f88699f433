"""The machine that segkit runs on: the terminal, threads, processes and devices."""
