"""The files of a genome's download that repeat its bases: genes, other maskings and twin assemblies.

Their sequences have other names or other letters than the genome's, so a held-out chromosome would reach train through
them. The names that NCBI, Ensembl, UCSC and annotation tools give their files tell which is which.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from polycorpus.builders.corpus.file import File
from polycorpus.builders.corpus.layouts import Unclaimed
from polycorpus.builders.corpus.listing import Corpus
from polycorpus.builders.corpus.records import Source
from polycorpus.builders.dna.layouts.genomes import GENBANK_SUFFIXES, GENOME_SUFFIXES
from polycorpus.builders.dna.options import without_suffix
from polycorpus.reports import Skip

_NCBI_REPORTS = re.compile(r"(assembly_data_report|sequence_report|data_report|annotation_report|data_summary)\.")
_ACCESSION = re.compile(r"gc([af])_(\d{9})\.(\d+)")
_NCBI_CONTENTS = (  # the most complete first
    re.compile(r"(?!.*_from_genomic$)(.*_)?genomic"),
    re.compile(r"chr\w+(\.unlocalized\.scaf)?|unplaced\.scaf"),
    re.compile(r"(.*_)?rna|(.*_)?(cds|rna)_from_genomic|(.*_)?pseudo_without_product"),
    re.compile(r"(.*_)?(protein|translated_cds)"),
)
_ENSEMBL = re.compile(r"(.+?)\.(dna_sm|dna_rm|dna|cdna|cds|ncrna|pep)(?:\.(.+))?")
_ENSEMBL_MASKS = ("dna_sm", "dna", "dna_rm")
_ENSEMBL_WHOLES = ("primary_assembly", "toplevel")  # the second adds patches and haplotypes, which repeat the first
_ENSEMBL_PARTS = ("chromosome.", "primary_assembly.", "nonchromosomal", "scaffold")
_MASKING = re.compile(r"[._-](?:(soft[._-]?masked|sm)|(unmasked)|((?:hard[._-]?|repeat[._-]?)?masked|rm|hm))$")
_LESSER_FORMATS = (".2bit", *GENBANK_SUFFIXES, ".ffn", ".faa")  # than FASTA, the best first
_UCSC_GENOME = re.compile(r"(hg|mm|rn|dm|ce|[a-z]{6})\d{1,2}(\.p\d+)?")
_UCSC_GENES = re.compile(r"(xeno)?(ref)?mrna|est|upstream\d+")
_GENOME_WORDS = {"genome", "genomic", "assembly", "scaffolds", "contigs", "chromosomes", "chromosome", "reference"}
_GENE_WORDS = {"cds", "cdna", "rna", "mrna", "ncrna", "transcripts", "transcript", "genes", "protein", "proteins"}
_GENE_WORDS |= {"gene", "orf", "coding", "exon", "exons", "intron", "introns", "pep", "trna", "mirna", "pseudogene"}
_PART_FOLDERS = ("assembly", "annotation")  # Phytozome's, beside each other
_FILLER_WORDS = re.compile(r"from|all|pc|lncrna|gencode|v?m?\d+")


class Copy(NamedTuple):
    """What a file's name says that it holds. Of one assembly, the lowest level and preference are read."""

    assembly: str
    level: tuple[int, ...]
    part: str = ""  # such as a chromosome: each is chosen apart
    preference: int = 0


class RepeatedGenomes:
    """Takes the files that repeat another file's genome, and reports them. It yields no source."""

    def claim(self, corpus: Corpus, files: Unclaimed) -> Iterator[Source]:
        genomes = files.with_suffix(*GENOME_SUFFIXES)
        if genomes:
            files.take(file for file in files if _NCBI_REPORTS.match(posixpath.basename(file.name)))
        # `path_pattern=` may make classes of genome.fa and cds.fa.
        for file, original in repeated_files(genomes, by_words=not corpus.path_columns).items():
            files.take([file])
            detail = f"{original.name} is read in its place; to read this one, load it without that file"
            files.report(Skip(file.name, "another copy of a genome", detail, fault=False))
        return iter(())


def repeated_files(files: Sequence[File], *, by_words: bool = True) -> dict[File, File]:
    """Return each file whose bases another one has too, with that other file."""
    repeated: dict[File, File] = {}
    if len(files) < 2:
        return repeated
    for describe in (_ncbi_copy, _ensembl_copy, _masked_copy, _format_copy):
        copies = {file: describe(file) for file in files if file not in repeated}
        repeated |= _lesser_copies({file: copy for file, copy in copies.items() if copy})
    if by_words:
        repeated |= _files_of_genes([file for file in files if file not in repeated])
    return repeated


def _lesser_copies(copies: dict[File, Copy]) -> dict[File, File]:
    best_of_assembly: dict[str, File] = {}
    best_of_part: dict[tuple[str, str], File] = {}
    lesser = {}
    for file, copy in sorted(copies.items(), key=lambda each: (each[1].level, each[1].preference)):
        whole = best_of_assembly.setdefault(copy.assembly, file)
        part = best_of_part.setdefault((copy.assembly, copy.part), file)
        if copies[whole].level < copy.level:
            lesser[file] = whole
        elif copies[part].preference < copy.preference:
            lesser[file] = part
    return lesser


def _folder_and_stem(file: File) -> tuple[str, str]:
    folder, name = posixpath.split(file.path)
    return folder, without_suffix(name).lower()


def _ncbi_copy(file: File) -> Copy | None:
    """GenBank's GCA and RefSeq's GCF of one number are the same assembly, under other names for its sequences."""
    folder, stem = _folder_and_stem(file)
    accession = _ACCESSION.match(stem) or _ACCESSION.match(posixpath.basename(folder).lower())
    content = next((number for number, pattern in enumerate(_NCBI_CONTENTS) if pattern.fullmatch(stem)), None)
    if accession is None or content is None:
        return None
    archive, number, version = accession.groups()
    return Copy(number, (content, archive == "a", -int(version), file.suffix in GENBANK_SUFFIXES))


def _ensembl_copy(file: File) -> Copy | None:
    match = _ENSEMBL.fullmatch(_folder_and_stem(file)[1])
    if match is None or "." not in match[1]:  # the species, and then the assembly
        return None
    assembly, content, scope = match[1], match[2], match[3] or ""
    if content not in _ENSEMBL_MASKS:
        is_whole_transcripts = content in ("cdna", "ncrna") and scope != "abinitio"
        return Copy(assembly, (4, not is_whole_transcripts, content == "pep"))
    masking = _ENSEMBL_MASKS.index(content)
    if scope in _ENSEMBL_WHOLES:
        return Copy(assembly, (_ENSEMBL_WHOLES.index(scope),), "", masking)
    if scope.startswith(_ENSEMBL_PARTS):
        return Copy(assembly, (2,), scope, masking)
    return Copy(assembly, (3,), scope, masking) if scope == "alt" else None


def _masked_copy(file: File) -> Copy:
    """A soft-masked file has all the bases and marks the repeats. A hard-masked one has N in their place."""
    folder, stem = _folder_and_stem(file)
    match = _MASKING.search(stem)
    if match is None:
        return Copy(f"{folder}/{stem}", (2,))
    return Copy(f"{folder}/{stem[: match.start()]}", ({1: 1, 2: 3, 3: 4}[match.lastindex or 1],))


def _format_copy(file: File) -> Copy:
    """One name with several suffixes is one genome. Prokka writes its genes as .ffn, and its proteins as .faa."""
    level = _LESSER_FORMATS.index(file.suffix) if file.suffix in _LESSER_FORMATS else -1
    return Copy("/".join(_folder_and_stem(file)), (level,))


def _files_of_genes(files: Sequence[File]) -> dict[File, File]:
    """Return the files of genes that lie beside a genome, and whose names have no word for another organism."""
    genomes: dict[str, list[tuple[File, set[str]]]] = defaultdict(list)  # by folder
    genes: list[tuple[File, set[str]]] = []
    for file in files:
        folder, stem = _folder_and_stem(file)
        words = set(re.split(r"[\W_]+", stem))
        is_genome = bool(words & _GENOME_WORDS) or "chr_all" in stem or posixpath.basename(folder) == "assembly"
        if _UCSC_GENES.fullmatch(stem):
            genes.append((file, set()))
        elif words & _GENE_WORDS:
            genes.append((file, {word for word in words - _GENE_WORDS if not _FILLER_WORDS.fullmatch(word)}))
        elif is_genome or _UCSC_GENOME.fullmatch(stem):
            genomes[_download_folder(file)].append((file, words | _GENOME_WORDS))
    repeated = {}
    for file, words in genes:
        beside = genomes[_download_folder(file)]
        original = next((genome for genome, known in beside if _is_same_organism(words, known)), None)
        if original is not None:
            repeated[file] = original
    return repeated


def _download_folder(file: File) -> str:
    folder = posixpath.dirname(file.path)
    return posixpath.dirname(folder) if posixpath.basename(folder) in _PART_FOLDERS else folder


def _is_same_organism(of_genes: set[str], of_genome: set[str]) -> bool:
    """Return whether two names agree. If they share a word, the genes' may add a release, such as `araport11`."""
    others = of_genes - of_genome
    shares_name = bool((of_genes & of_genome) - _GENOME_WORDS)
    return not others or (shares_name and len(others) == 1 and min(others)[-1].isdigit())
