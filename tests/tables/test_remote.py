import io

from qe_ray.tables.remote import PatientFile


def test_the_rest_of_a_remote_file_is_fetched_in_one_request():
    requests = []

    def patiently(call, *arguments):
        requests.append(arguments)
        return call(*arguments)

    file = PatientFile(io.BytesIO(b"ab" * 50_000), patiently)
    file.seek(1)
    assert file.read() == (b"ab" * 50_000)[1:]
    assert len(requests) == 1
