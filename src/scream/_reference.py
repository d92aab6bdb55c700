"""The former home of `call`. Import it from `scream._compile`."""

from scream._compile import call as call
