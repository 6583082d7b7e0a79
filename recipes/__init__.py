"""The built-in recipes. An editable install finds this folder only through this file."""
