//! Dense linear algebra and FFTs on strided matrices.
