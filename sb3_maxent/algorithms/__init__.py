"""The IRL algorithms, and the callback and base classes that they share."""
