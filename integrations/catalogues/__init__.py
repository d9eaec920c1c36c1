"""The importers. A new format is one module and one line here."""

from integrations.catalogues import (
    backstage,
    catalogue_file,
    codeowners,
    documents,
    flagd,
    jaeger,
    otlp,
)
from integrations.catalogues.compose import importer as compose
from integrations.catalogues.interface import Importer
from integrations.catalogues.kubernetes import importer as kubernetes

# They run in this order, and each is shown the facts of those before it.
IMPORTERS: tuple[Importer, ...] = (
    flagd.IMPORTER,
    compose.IMPORTER,
    backstage.IMPORTER,
    catalogue_file.IMPORTER,
    kubernetes.IMPORTER,
    jaeger.IMPORTER,
    otlp.IMPORTER,
    codeowners.IMPORTER,
    documents.IMPORTER,
)
