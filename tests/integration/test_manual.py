import pytest

from tests.support.manual import PAGES, starts_ray, try_out


@pytest.mark.parametrize("page", list(filter(starts_ray, PAGES)), ids=lambda page: page.name)
def test_a_pages_files_and_commands_work(page, tmp_path):
    try_out(page, tmp_path)
