"""What the commands and the shell share: targets, and how answers and errors are shown.

Importing this package loads none of the server's libraries, so that asking a URL starts quickly.
"""
