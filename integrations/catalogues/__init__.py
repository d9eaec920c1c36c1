"""The importers. A new format is one module and one line here."""

from integrations.catalogues import catalogue_file, codeowners, documents, flagd
from integrations.catalogues.compose import importer as compose
from integrations.catalogues.interface import Importer

# They run in this order, and each is shown the facts of those before it.
IMPORTERS: tuple[Importer, ...] = (
    flagd.IMPORTER,
    compose.IMPORTER,
    catalogue_file.IMPORTER,
    codeowners.IMPORTER,
    documents.IMPORTER,
)
