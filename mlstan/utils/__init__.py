"""General utilities that do not depend on Stan or on studies."""
