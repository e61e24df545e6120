"""The operating system's side: processes, forking, memory, progress and the installation."""
