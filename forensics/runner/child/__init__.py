"""The code that runs in the agent's own interpreter.

It is loaded by path, under another name, where our package is not installed. So it keeps to Python 3.10,
relative imports, the standard library, and the user's own langgraph and langchain-core.
"""
