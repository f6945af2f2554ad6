//! Mixes as people save them.

use proptest::prelude::*;

use super::*;

fn parse(text: &str) -> Result<(Vec<Part>, Option<String>), LineError> {
    super::parse(text, None)
}

fn read(text: &str) -> Vec<(String, u64, u32)> {
    parse(text).unwrap().0.iter().map(|part| (part.op.to_string(), part.size_bytes, part.weight)).collect()
}

#[test]
fn every_saving_reads_the_same() {
    for text in [
        "op,size,weight\nread,4096,1200\nwrite-imm,64,30",
        "Our traffic, March\n\n,,\nWeight,Note,OP,Size (bytes)\n\"1,200\",\"a, b\",READ,\"4,096\"\n,,,\n30,,Write Imm,64.0\n",
        "sep=;\nVerb;Size;Count;\nread;4.096;1 200;\nsend;8;0;\nwrite_imm;64;30,0;\nTotal;;1230;",
        "op\tsize\tweight\n# reads\nread\t4 KiB\t1200\nwrite-imm\t64 B\t3e1",
        "op   size  weight\nread  4K   1200\nwrite-imm 64 30",
    ] {
        assert_eq!(read(text), [("read".into(), 4096, 1200), ("write-imm".into(), 64, 30)], "{text}");
    }
    for text in ["op;size;weight %\nread;1;12,5 %\nfetch-add;;87,5 %", "op,size,share\nread,1,0.125\nfetch-add,8,0.875"]
    {
        assert_eq!(read(text), [("read".into(), 1, 125), ("fetch-add".into(), 8, 875)]);
    }
    let weights = |text: &str| Vec::from_iter(read(text).into_iter().map(|(.., weight)| weight));
    assert_eq!(weights("op\tsize\tweight\nread\t1\t33,333\nread\t2\t66,7"), [33_333, 66_700]);
    assert_eq!(
        weights("id;op;size;weight\n#1;read;4.096;1.200\n#2;read;4,096E+03;300\nGrand Total;;;1.500"),
        [1200, 300]
    );
    for damaged in [
        "op,size,weight,\nread,4,096,1200",
        "op,size,weight,note\nread,1,1,\"5 inch\nread,2,1",
        "op\tsize\tweight\nread\t1\t1.200",
    ] {
        assert_eq!(parse(damaged).unwrap_err().0, Some(2), "{damaged}");
    }
    assert!(parse("op,size,weight\nread,1,60%\nread,2,20%").unwrap().1.unwrap().contains("add up to 80"));
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    for (row, said) in [
        ("wrote;1;1", "not a verb"),
        ("#N/A;64;30", "not a verb"),
        ("#REF!;;", "not a verb"),
        ("read;#DIV/0!;1", "the size is"),
        ("read;4x;1", "the size is \"4x\""),
        ("read;;1", "the size is \"\""),
        ("read;1", "the weight is \"\""),
        ("read;1;-2", "write a count"),
        ("read;1;1.200", "thousands or for decimals"),
        ("read;1;5%", "all as percentages"),
        ("cmp-swap;16;1", "8 bytes"),
        ("read;4;96;1", "more cells"),
    ] {
        let (line, reason) = parse(&format!("title\nop;size;weight\nread;1;1\n\n\n{row}\n")).unwrap_err();
        assert!(line == Some(6) && reason.contains(said), "{row}: {line:?} {reason}");
    }
    let rows = |count| format!("op,size,weight\n{}", "read,1,1\n".repeat(count));
    assert_eq!((read(&rows(4096)).len(), parse(&rows(4097)).unwrap_err().0), (4096, Some(4098)));
    assert!(parse("op,size (sectors),weight\nread,4,1").unwrap_err().1.contains("sizes in bytes"));
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn any_cells_are_read_or_refused(cells in "[0-9,.;%e \"\nµ-]{0,24}") {
        if let Ok((parts, _)) = parse(&format!("op;size;weight\nread;{cells}")) {
            prop_assert!(!parts.is_empty() && parts.iter().all(|part| part.weight > 0));
        }
    }
}

#[test]
fn a_size_has_the_unit_of_its_cell_its_row_or_its_heading() {
    for text in [
        "op,size,unit,weight\nWrite,1,MiB,5%\nRead,4,KiB,95%",
        "op,size,,weight\nwrite,1,MB,5\nread,4096,,95",
        "Units;Op;Weight;Size\nMiB;write;5;1\nbytes;read;95;4096",
        "Operation,IO size (KiB),% of requests\nwrite,1024,5\nread,4,95",
        "verb\tmsg_size_mib\tcount\nwrite\t1,0\t5\nread\t4K\t95",
        "op,size,total bytes,weight\nwrite,1M,5M,5\nread,4K,380K,95",
    ] {
        assert_eq!(read(text), [("write".into(), 1 << 20, 5), ("read".into(), 4096, 95)], "{text}");
    }
    for (text, said) in [
        ("op,size,unit,weight\nread,1,MiB,1\nread,4,,1", "its unit is \"\""),
        ("op,size,unit,weight\nread,1,pages,1", "its unit is \"pages\""),
        ("op;size (KiB);weight\nread;1.500;1", "thousands or for decimals"),
        ("op,size,% of bytes\nread,1,1", "no row has the headings"),
    ] {
        assert!(parse(text).unwrap_err().1.contains(said), "{text}");
    }
}

#[test]
fn a_published_distribution_takes_its_verb_from_the_command_line() {
    let of_writes = |text| super::parse(text, Some(Opcode::Write)).map(|(parts, _)| parts);
    for text in [
        "0 0\n512 50\n4096 90\n1048576 100\n",
        "106752.3\n512 0.5\n4096 0.9\n1.048576e+06 1\n",
        "# Our cluster\n512\t0,50\n4096\t0,90\n\n1048576\t1,00\n",
        "bytes,cumulative %\n512,50%\n4K,90%\n1M,100%",
        "size weight\n512 5\n4K 4\n1M 1",
    ] {
        let parts = of_writes(text).unwrap();
        let total: u32 = parts.iter().map(|part| part.weight).sum();
        let shares = Vec::from_iter(parts.iter().map(|part| (part.op, part.size_bytes, 100 * part.weight / total)));
        let expected = [(512, 50), (4096, 40), (1 << 20, 10)].map(|(size, share)| (Opcode::Write, size, share));
        assert_eq!(shares, expected, "{text}");
    }
    for (text, line, said) in [
        ("512 70\n4096 30", Some(2), "ends at 1 or 100"),
        ("64 0.6\n512 0.5\n4096 1", Some(2), "never falls"),
        ("6 1 0.15\n13 1 1", None, "two columns alone"),
        ("op,size,weight\nread,1,1", None, "leave out write"),
    ] {
        assert!(of_writes(text).is_err_and(|(at, reason)| at == line && reason.contains(said)), "{text}");
    }
    assert!(parse("512 50\n4096 100").unwrap_err().1.contains("names no verb"));
}

#[test]
fn weights_that_may_be_cumulative_need_a_heading_that_says() {
    let headed = |heading: &str| format!("op size {heading}\nwrite 512 50\nwrite 4096 90\nwrite 1048576 100");
    let reason = parse(&headed("weight")).unwrap_err().1;
    assert!(reason.contains("ambiguous") && reason.contains("cdf"), "{reason}");
    let weights = |heading| Vec::from_iter(read(&headed(heading)).into_iter().map(|(.., weight)| weight));
    assert_eq!([weights("cdf"), weights("count")], [[50, 40, 10], [50, 90, 100]]);
}
