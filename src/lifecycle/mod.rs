//! What is due for a pull request.
