//! The unit files, as text. `tests/system` runs them.

const SERVICE: &str = include_str!("../../units/pcluster-check-update.service");
const DROP_IN: &str = include_str!("../../units/pcluster-check-update.service.d/50-take-over.conf");
const TIMER: &str = include_str!("../../units/pcluster-check-update.timer");
const ALIGNED: &str = include_str!("../../units/aligned-timer.conf");
const UNITS_PAGE: &str = include_str!("../../docs/units.md");

fn directives(unit: &str) -> Vec<&str> {
    unit.lines()
        .filter(|line| !line.starts_with('#') && line.contains('='))
        .collect()
}

#[test]
fn the_drop_in_sets_all_that_the_service_does() {
    let mut drop_in = directives(DROP_IN);
    assert!(directives(SERVICE).contains(&drop_in.remove(0)));
    assert_eq!(drop_in.remove(1), "ExecStart=");
    assert_eq!(
        drop_in,
        directives(SERVICE.split_once("\n[Service]").unwrap().1)
    );
    assert!(!SERVICE.contains("[Install]"));
}

#[test]
fn the_timer_has_parallelclusters_schedule() {
    let schedule = [
        "OnActiveSec=60s",
        "OnUnitActiveSec=60s",
        "AccuracySec=20s",
        "WantedBy=timers.target",
    ];
    assert_eq!(directives(TIMER.split_once("[Timer]").unwrap().1), schedule);
}

#[test]
fn every_directive_is_in_the_table_of_systemd_versions() {
    let table = UNITS_PAGE.split_once("## Directives").unwrap().1;
    let rows: Vec<_> = table.lines().filter(|line| line.starts_with('|')).collect();
    for directive in [SERVICE, DROP_IN, TIMER, ALIGNED]
        .into_iter()
        .flat_map(directives)
    {
        let name = format!("`{}=", directive.split_once('=').unwrap().0);
        assert!(rows.iter().any(|row| row.contains(&name)), "{name}");
    }
}
