"""The manual refers only to what exists."""

import functools
import re
import unittest

from pages import ROOT, all_pages, links, prose, target_of, written_pages


@functools.cache
def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    texts = (re.sub(r"\[(.*)\]\(.*\)", r"\1", heading).lower() for heading in headings)
    return {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts}


def names(text):
    return set(re.findall(r"\b(?:nb|NB)_\w*[A-Za-z0-9]\b(?!\*)", text))


class Links(unittest.TestCase):
    def test_links_lead_to_files_and_headings(self):
        for page in all_pages():
            for link in links(page):
                with self.subTest(page=str(page.relative_to(ROOT)), link=link):
                    target, anchor = target_of(page, link), link.partition("#")[2]
                    self.assertTrue(target.exists(), "no such file")
                    self.assertTrue(not anchor or anchor in anchors(target), "no such heading")

    def test_links_lead_only_to_what_is_installed(self):
        installed = {"README.md", "CHANGELOG.md", "docs", "cookbook"}
        for page in written_pages():
            for link in links(page):
                with self.subTest(page=str(page.relative_to(ROOT)), link=link):
                    top = target_of(page, link).relative_to(ROOT).parts[0]
                    self.assertIn(top, installed, "give the file's path as code, with no link")

    def test_the_readme_lists_every_page(self):
        pages = {str(page.relative_to(ROOT)) for page in written_pages()} - {"README.md"}
        self.assertEqual(pages - set(links(ROOT / "README.md")), set())

    def test_names_and_paths_exist(self):
        headers = [*ROOT.glob("include/**/*.h"), *ROOT.glob("src/**/*.h")]
        known = names("".join(header.read_text(encoding="utf-8") for header in headers))
        folders = "bench|cmake|cookbook|docs|include|scripts|src|tests"
        for page in written_pages():
            with self.subTest(page=str(page.relative_to(ROOT))):
                self.assertEqual(names(prose(page)) - known, set())
                paths = re.findall(rf"`((?:{folders})/[\w./*-]+)`", prose(page))
                paths = [path for path in paths if not re.search(r"/[A-Z]+(/|$)", path)]  # NAME
                self.assertEqual([path for path in paths if not any(ROOT.glob(path))], [])


if __name__ == "__main__":
    unittest.main()
