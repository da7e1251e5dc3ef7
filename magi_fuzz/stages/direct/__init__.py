"""Graphs built without torch's own tracing, which costs tens of times as much. They only raise suspicions."""
