import datalayer


def counted(count):
    return range(count)


def test_a_cold_machine_finds_any_of_many_revisions_with_a_few_requests(s3_bucket, tmp_path):
    def open_on(machine):
        return datalayer.open_storage(s3_bucket.url, cache_dir=tmp_path / machine, **s3_bucket.options)

    make = open_on("builder").cacheable("d", 1)(counted)
    revisions = [make(count).revision for count in range(1, 14)]
    before = s3_bucket.proxy.count()
    assert open_on("cold").cacheable("d", 1)(counted)(2).revision == revisions[1]
    assert s3_bucket.proxy.count() - before == 3

    # The bundle is only a copy: it neither brings back a removed manifest, nor hides a changed one.
    folder = "d/1/train/manifests"
    s3_bucket.direct.delete(f"{folder}/000013.json")
    s3_bucket.direct.write(f"{folder}/000012.json", s3_bucket.direct.read(f"{folder}/000001.json"))
    assert open_on("another").fetch("d", 1).revision == revisions[0]
