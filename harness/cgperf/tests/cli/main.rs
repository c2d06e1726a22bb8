//! The command line, on small synthetic roots and on the fixtures.

mod allocation;
mod bad_input;
mod book_reports;
mod capture;
mod doctor;
mod holders;
mod hugepages;
mod hugetlb;
mod jobs;
mod pbs;
mod pods;
mod processors;
mod released;
mod report_files;
mod reports;
mod root;
mod run;
mod saved_host;
mod snapshots;
mod stat;
mod topology;
mod workloads;
