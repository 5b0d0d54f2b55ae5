--
-- PostgreSQL database dump
--

\restrict keiqzX2PFoXADtXxhxsGmhsSFfVdapTqg0mDTL1hrwAp9xEr40oMGVCsBegnoxK

-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: deliver(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.deliver() RETURNS trigger
    LANGUAGE plpgsql SECURITY DEFINER
    SET search_path TO 'public', 'pg_temp'
    AS $$
BEGIN
    -- A record can name any job and any owner, so a stray GRANT must not be enough to add one.
    IF session_user <> current_user THEN
        IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname IN ('gpuacct_node', current_user)
                       AND pg_has_role(session_user, oid, 'MEMBER')) THEN
            RAISE insufficient_privilege USING MESSAGE =
                format('%s may not deliver records: it is not a member of gpuacct_node', session_user);
        END IF;
    END IF;
    INSERT INTO records VALUES (
        NEW.run_id, NEW.revision, NEW.status, NEW.origin, NEW.cluster, NEW.job_id, NEW.array_job_id,
        NEW.array_task_id, NEW.het_job_id, NEW.node, NEW.uid, NEW.user_name, NEW.start_time,
        NEW.end_time, NEW.start_time, 0, 0, NEW.version, NEW.record)
    ON CONFLICT (run_id) DO UPDATE SET
        revision = excluded.revision, status = excluded.status, end_time = excluded.end_time,
        array_job_id = coalesce(records.array_job_id, excluded.array_job_id),
        array_task_id = coalesce(records.array_task_id, excluded.array_task_id),
        version = excluded.version, record = excluded.record, is_accounted = 0, is_announced = 0
    WHERE excluded.revision > records.revision
        AND (records.status = 'running' OR records.origin = 'import')
        AND excluded.cluster = records.cluster AND excluded.job_id = records.job_id
        AND excluded.uid IS NOT DISTINCT FROM records.uid;
    RETURN NEW;
END $$;


--
-- Name: note_change(); Type: FUNCTION; Schema: public; Owner: -
--

CREATE FUNCTION public.note_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    run TEXT := '';
BEGIN
    IF TG_TABLE_NAME = 'records' THEN
        run := coalesce(NEW.run_id, OLD.run_id);
    END IF;
    INSERT INTO unsummed VALUES (coalesce(NEW.job_id, OLD.job_id), run, 0)
    ON CONFLICT (job_id, run_id) DO UPDATE SET changes = unsummed.changes + 1;
    RETURN NULL;
END $$;


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: accounting; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.accounting (
    cluster text NOT NULL,
    job_id text NOT NULL,
    start_time bigint NOT NULL,
    user_name text,
    submit_time bigint,
    facts text NOT NULL
);


--
-- Name: acts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.acts (
    cluster text NOT NULL,
    job_id text NOT NULL,
    start_time bigint NOT NULL,
    action text NOT NULL,
    number bigint NOT NULL,
    outcome text NOT NULL,
    act_time bigint NOT NULL,
    act text NOT NULL
);


--
-- Name: announcements; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.announcements (
    cluster text NOT NULL,
    job_id text NOT NULL,
    start_time bigint NOT NULL,
    channel text NOT NULL
);


--
-- Name: collected; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.collected (
    spool text NOT NULL,
    folder_time bigint NOT NULL,
    file text NOT NULL,
    stamp bigint NOT NULL
);


--
-- Name: records; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.records (
    run_id text NOT NULL,
    revision bigint NOT NULL,
    status text NOT NULL,
    origin text NOT NULL,
    cluster text NOT NULL,
    job_id text NOT NULL,
    array_job_id text,
    array_task_id bigint,
    het_job_id text,
    node text NOT NULL,
    uid bigint,
    user_name text,
    start_time bigint NOT NULL,
    end_time bigint NOT NULL,
    queued_time bigint NOT NULL,
    is_accounted bigint NOT NULL,
    is_announced bigint NOT NULL,
    version bigint NOT NULL,
    record bytea NOT NULL
);


--
-- Name: deliveries; Type: VIEW; Schema: public; Owner: -
--

CREATE VIEW public.deliveries AS
 SELECT records.run_id,
    records.revision,
    records.status,
    records.origin,
    records.cluster,
    records.job_id,
    records.array_job_id,
    records.array_task_id,
    records.het_job_id,
    records.node,
    records.uid,
    records.user_name,
    records.start_time,
    records.end_time,
    records.version,
    records.record
   FROM public.records
  WHERE false;


--
-- Name: digests; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.digests (
    recipient text NOT NULL,
    start_time bigint NOT NULL,
    end_time bigint NOT NULL
);


--
-- Name: marks; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.marks (
    name text NOT NULL,
    value bigint NOT NULL
);


--
-- Name: schema_version; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.schema_version (
    version bigint NOT NULL
);


--
-- Name: sums; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.sums (
    job_end bigint NOT NULL,
    job_number bigint NOT NULL,
    part bigint NOT NULL,
    job_start bigint NOT NULL,
    is_uniform bigint NOT NULL,
    is_first bigint NOT NULL,
    job_idle_gpu_seconds double precision NOT NULL,
    has_gpus bigint NOT NULL,
    is_hooked bigint NOT NULL,
    lacks_nodes bigint NOT NULL,
    attempt bigint NOT NULL,
    start_time bigint NOT NULL,
    end_time bigint NOT NULL,
    allocated_gpu_seconds double precision NOT NULL,
    used_gpu_seconds double precision NOT NULL,
    idle_gpu_seconds double precision NOT NULL,
    unmeasured_gpu_seconds double precision NOT NULL,
    working_gpu_seconds double precision NOT NULL,
    starved_gpu_seconds double precision NOT NULL,
    waiting_gpu_seconds double precision NOT NULL,
    throttled_gpu_seconds double precision NOT NULL,
    startup_gpu_seconds double precision NOT NULL,
    paused_gpu_seconds double precision NOT NULL,
    tail_gpu_seconds double precision NOT NULL,
    unused_gpu_seconds double precision NOT NULL,
    suspended_gpu_seconds double precision NOT NULL,
    metered_gpu_seconds double precision NOT NULL,
    gpu_energy_joules double precision,
    host_energy_joules double precision NOT NULL,
    slurm_start bigint,
    slurm_end bigint,
    slurm_gpu_seconds double precision,
    queue_seconds double precision,
    needed_gigabytes bigint,
    card_gigabytes bigint,
    is_busy bigint,
    uid bigint,
    job_id text NOT NULL,
    cluster text NOT NULL,
    user_name text,
    account text,
    partition_name text,
    model text,
    node text,
    finding text,
    job_name text
);


--
-- Name: unsummed; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.unsummed (
    job_id text NOT NULL,
    run_id text NOT NULL,
    changes bigint DEFAULT 0 NOT NULL
);


--
-- Data for Name: accounting; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.accounting (cluster, job_id, start_time, user_name, submit_time, facts) FROM stdin;
\.


--
-- Data for Name: acts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.acts (cluster, job_id, start_time, action, number, outcome, act_time, act) FROM stdin;
\.


--
-- Data for Name: announcements; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.announcements (cluster, job_id, start_time, channel) FROM stdin;
\.


--
-- Data for Name: collected; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.collected (spool, folder_time, file, stamp) FROM stdin;
/tmp/gpuacct-Fw4sR7/spool	1798861200000	7,lab,n1,1798861796463.json.zst	1798861200000
\.


--
-- Data for Name: digests; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.digests (recipient, start_time, end_time) FROM stdin;
\.


--
-- Data for Name: marks; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.marks (name, value) FROM stdin;
summed by 0.1.0 with Advice { min_runtime: 300s, min_coverage: 0.8, disabled: [], link: None, contact: None, min_working: 0.7, loss_share: 0.2, idle_gpu_busy: 0.005, low_gpu_busy: 0.25, shallow_sm_active: 0.25, idle_phase_share: 0.25, straggler_gap: 0.15, straggler_share: 0.2, slow_region_share: 0.1, slow_clock: 0.88, stall_power: 0.25, cpu_bound_use: 0.9, low_cpu_use: 0.5, oversized_memory: 0.2, low_memory_use: 0.5, spare_memory_gib: 1, low_time_use: 0.5, throttled_share: 0.05, corrected_errors: 100, link_errors: 100 }	1798861812096
collected /tmp/gpuacct-Fw4sR7/spool	1798854600000
last pass	1798861812123
\.


--
-- Data for Name: records; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.records (run_id, revision, status, origin, cluster, job_id, array_job_id, array_task_id, het_job_id, node, uid, user_name, start_time, end_time, queued_time, is_accounted, is_announced, version, record) FROM stdin;
lab/7/n1/1798861796463.2330671	1000000000795	complete	hooks	lab	7	\N	\N	\N	n1	0	alice	1798861796463	1798861797258	1798861796463	0	0	1	\\x28b52ffd04282d3700ba6fb01227104b88754067e8d09b64edf30e4d59ee37e0eaaebb0ecd9c40c53fa08a2040a9a6840000004055130127012701d583495f0423bc8c70c23a642d7d9375d9957ed7eb64959e5a6ff8a2965efd2eebb4232931fa3d34cd83f07a2bd8ec466cdfcfae708aedebdde614e997115e8f588df5d43a7530b6a6d024dba975dadeac2d7d1109ebb46b84dfa6115358773dd98242ed22fc36eb54019f633dbfefda919462fb3a9d2aabf4fb06cea2208d83fd7d0303734098653d876560050a03481840a3b0f2f53a59a5df27f0ebed22fc26ebae6b6bf96888b68bf07bda1e5d58c8af5738c5d6d897d7dd9bbeeff622f6f5d974fa9e32625c7c1d3ec59bf1cbeb554a5d2bfbbef9ba7b50223af83ec1a2afcfae748ada77791a7e8d9edf270dc3068382189803f33409e3384f9304486080264082455f770f82d3fc26eb303e3abb712ad1141d400b8ad9b0a1492ae88c7336e4bab69e3336a8b58626a938b54e6733c27ca84f7a1134db11e5a9f51a175432482144957c0fe3abacbd484af6f5a6136bdf53dad33986b020410104f722d6800f013204d78b36c58a10359ccd40605f57c067586f175bb3204c4baf7eefdee3eb0e3ec6a984755a6137facbcca334cc73789443c46aac5f128471106e9643b31b6fbaef93af47eccda6df3327021004181860800182af47eda2f4e5f519e193bebcfe6807dff70c604182025f776f9abe67cfbd06fcfa8c0e76e354c23aad10bb348ac141f8c1a4e5e1452a89a1591ec539b0d2f54d0714df813928ce93b09e507cdfaa5a96115e1e4c5a9e65a99539a0d98e281b4612d79194187d30697978914ffa32c2d43aedba90805cd3095a98516a099aa4e25b05555531c2dc3d15be4cc33c0e63605cb71915bed55474858fa23d21d78ec5e85b55d4faec458d0b9049df8a5a775dd99c2aa3df8a5aa712851cadc0127462f25b55edcd0453e8ba908060d7faa6e3cb087f19e14ae3e2cb08cba93ad8924ef4db3cce92b86e4c56e997d9acf4cb18188417e89438b5be505fe3d5c6be55c5bc8783f03a083b8ee3380e8cafb2072f7a758226a96896116e9aa6699ae9d1a81bd473aa6cb694ba561a63026a7021594696a7a1887d30697978919c1c920775f642a2d02415923568b6234a069b094696a759e753eb14bec497d7abc25bd053eb129b8a58e95b7c19618eafb2092dd029d1917b1193662f2ae4584047748e1851c8b158944461b41835688145923e47192d460d8226a9986c411725511cec6f5531c2cccc9cacd30e15a27a13a01b9b95c001024ca001a8adb1492a0248a906f8fa7c0eeac666fd22a48e12880af10793be87ecb996be874f7ac23a74c405fd2eeb3d45acf17d85dd5ea5af76e3d5e71c83e8fb9e31a3a33682af2be073ac17a712d6a99ce2547c1155c5082f4aa230cc815a9fa4e2d15fe75914c69074e3d1296af07d93751a45ac7dbfeee063acb7c4e0a984750ae353f4fc2e4dd32c0e370cc22de31771079f03a1b6e27bd9953e611db68cdfbb8ea2c7f87a57a6901c1ec68c0a107ddf43d62d7ebdc286514ab175f414e2945f4455554f82aca5a65355558c280cb3ce4eb23c083f98b43cbcc883e22487c6d070921c14e6aeab7cb3d1af53da2d4ef97d9a4649d6dd935f5e3fff709af4ebb3f7fcf54583138b4e25ac530664f38b0880dba801a572caa011191109442469920e60029199a1a1eb128020104c18875110630819420c22022132c18c04231233416e1b924c9ec32fe1a0928378b1beb8af6b88f6807cce7f3dcd5cfdf8ca85d4bcc1c747c845eee4d7262826df158008a8af21b05f2a01723e6703f278cc3d2383380f2647040926881c7c3af109aa7d02a112c9400baee8d6084fa07a3d155a39e8892b9780ddb170c9cca18403df4e1c8b1476da45cb5172476c798ccbed655ee37418c932c4f81a93d96e80eb94695234c35fb6370a2956d439796bf600b654876c6f1f7289654d6a15f0416f71982061cdcef300b141c3b19e15db5052cf109aa6a3ad01eaf2e33afd96230e1db741e00cfcd59b8dbae1cb60ffc612aba7c8ed540e2bbbe7f848546c41398b559232c668dc38610f93444c4e6ccbd7c8d0b80464538f01e2888f24c88030a7ddc888d9fc8187476cc1b5d8e69c86de1c8bf83e96d3c435218fc51b1609ad608d0dfc22ff2486dd4989d0214d591d7a788cb78f9087eadbab4705edc2d633b5300550225f88f59638006fac665c0f0213997781c914911ab1a2dc18151e07215bdc2ae124b5fa34b25e5193645555ef351bf1624a8c294ea5379af82d6ebef0d1c69b185b26aa9b31f9dc22d9c01f29c478e0dd7c2b54a66857e46caef68ab0bb9aaa783242dbaa731323e881faab5637d97b504492b104dfccb5652497f4177552f002c4f32a72399e498f23d2bfc88210531bcab6705107123957a12c77d0bfb7b45691f906fe89f833d31bab173128e383f5f3fd015dd5280e
\.


--
-- Data for Name: schema_version; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.schema_version (version) FROM stdin;
1
\.


--
-- Data for Name: sums; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.sums (job_end, job_number, part, job_start, is_uniform, is_first, job_idle_gpu_seconds, has_gpus, is_hooked, lacks_nodes, attempt, start_time, end_time, allocated_gpu_seconds, used_gpu_seconds, idle_gpu_seconds, unmeasured_gpu_seconds, working_gpu_seconds, starved_gpu_seconds, waiting_gpu_seconds, throttled_gpu_seconds, startup_gpu_seconds, paused_gpu_seconds, tail_gpu_seconds, unused_gpu_seconds, suspended_gpu_seconds, metered_gpu_seconds, gpu_energy_joules, host_energy_joules, slurm_start, slurm_end, slurm_gpu_seconds, queue_seconds, needed_gigabytes, card_gigabytes, is_busy, uid, job_id, cluster, user_name, account, partition_name, model, node, finding, job_name) FROM stdin;
1798861797258	0	0	1798861796463	1	1	0.15899999999999997	1	1	0	0	1798861796463	1798861797258	0.795	0.6360000000000001	0.15899999999999997	0	0.636	0.15899999999999997	0	0	0	0	0	0	0	0.795	1250	0	1798861796463	1798861797258	0.795	\N	0	43	1	0	7	lab	alice	physics	\N	NVIDIA A100	n1	application-error	\N
\.


--
-- Data for Name: unsummed; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.unsummed (job_id, run_id, changes) FROM stdin;
\.


--
-- Name: accounting accounting_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.accounting
    ADD CONSTRAINT accounting_pkey PRIMARY KEY (job_id, cluster, start_time);


--
-- Name: acts acts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.acts
    ADD CONSTRAINT acts_pkey PRIMARY KEY (job_id, cluster, start_time, action, number);


--
-- Name: announcements announcements_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.announcements
    ADD CONSTRAINT announcements_pkey PRIMARY KEY (job_id, cluster, start_time, channel);


--
-- Name: collected collected_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.collected
    ADD CONSTRAINT collected_pkey PRIMARY KEY (spool, folder_time, file);


--
-- Name: digests digests_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.digests
    ADD CONSTRAINT digests_pkey PRIMARY KEY (recipient, start_time, end_time);


--
-- Name: marks marks_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.marks
    ADD CONSTRAINT marks_pkey PRIMARY KEY (name);


--
-- Name: records records_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (run_id);


--
-- Name: schema_version schema_version_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.schema_version
    ADD CONSTRAINT schema_version_pkey PRIMARY KEY (version);


--
-- Name: sums sums_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sums
    ADD CONSTRAINT sums_pkey PRIMARY KEY (job_end, job_id, job_number, part);


--
-- Name: unsummed unsummed_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.unsummed
    ADD CONSTRAINT unsummed_pkey PRIMARY KEY (job_id, run_id);


--
-- Name: records_by_array; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX records_by_array ON public.records USING btree (array_job_id, array_task_id) WHERE (array_job_id IS NOT NULL);


--
-- Name: records_by_end; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX records_by_end ON public.records USING btree (end_time);


--
-- Name: records_by_het_job; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX records_by_het_job ON public.records USING btree (het_job_id) WHERE (het_job_id IS NOT NULL);


--
-- Name: records_by_job; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX records_by_job ON public.records USING btree (job_id);


--
-- Name: records_by_length; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX records_by_length ON public.records USING btree (((end_time - queued_time)));


--
-- Name: records_by_node; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX records_by_node ON public.records USING btree (node, end_time);


--
-- Name: records_by_uid; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX records_by_uid ON public.records USING btree (uid, end_time);


--
-- Name: records_by_user; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX records_by_user ON public.records USING btree (user_name, end_time);


--
-- Name: running_records; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX running_records ON public.records USING btree (queued_time, uid, user_name) WHERE (status = 'running'::text);


--
-- Name: sums_by_job; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX sums_by_job ON public.sums USING btree (job_id);


--
-- Name: sums_lacking_nodes; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX sums_lacking_nodes ON public.sums USING btree (job_id) WHERE (lacks_nodes = 1);


--
-- Name: unaccounted_records; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX unaccounted_records ON public.records USING btree (cluster, job_id) WHERE ((is_accounted = 0) AND (origin = 'hooks'::text));


--
-- Name: unannounced_records; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX unannounced_records ON public.records USING btree (cluster, job_id) WHERE ((is_announced = 0) AND (origin = 'hooks'::text));


--
-- Name: accounting accounting_added_or_removed; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER accounting_added_or_removed AFTER INSERT OR DELETE ON public.accounting FOR EACH ROW EXECUTE FUNCTION public.note_change();


--
-- Name: accounting accounting_replaced; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER accounting_replaced AFTER UPDATE ON public.accounting FOR EACH ROW WHEN ((new.facts <> old.facts)) EXECUTE FUNCTION public.note_change();


--
-- Name: deliveries deliver; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER deliver INSTEAD OF INSERT ON public.deliveries FOR EACH ROW EXECUTE FUNCTION public.deliver();


--
-- Name: records record_added_or_removed; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER record_added_or_removed AFTER INSERT OR DELETE ON public.records FOR EACH ROW EXECUTE FUNCTION public.note_change();


--
-- Name: records record_replaced; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER record_replaced AFTER UPDATE OF version, record ON public.records FOR EACH ROW WHEN ((new.status <> 'running'::text)) EXECUTE FUNCTION public.note_change();


--
-- Name: acts; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.acts ENABLE ROW LEVEL SECURITY;

--
-- Name: acts as_records; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY as_records ON public.acts FOR SELECT USING ((EXISTS ( SELECT
   FROM public.records
  WHERE ((records.job_id = acts.job_id) AND (records.cluster = acts.cluster) AND (records.start_time = acts.start_time)))));


--
-- Name: sums as_records; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY as_records ON public.sums FOR SELECT USING ((( SELECT (NOT row_security_active(('public.records'::regclass)::oid))) OR (EXISTS ( SELECT
   FROM public.records
  WHERE ((records.job_id = sums.job_id) AND (records.cluster = sums.cluster) AND ((records.start_time >= sums.start_time) AND (records.start_time <= sums.end_time)))))));


--
-- Name: unsummed as_records; Type: POLICY; Schema: public; Owner: -
--

CREATE POLICY as_records ON public.unsummed FOR SELECT USING ((( SELECT (NOT row_security_active(('public.records'::regclass)::oid))) OR (EXISTS ( SELECT
   FROM public.records
  WHERE (records.job_id = unsummed.job_id)))));


--
-- Name: sums; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.sums ENABLE ROW LEVEL SECURITY;

--
-- Name: unsummed; Type: ROW SECURITY; Schema: public; Owner: -
--

ALTER TABLE public.unsummed ENABLE ROW LEVEL SECURITY;

--
-- PostgreSQL database dump complete
--

\unrestrict keiqzX2PFoXADtXxhxsGmhsSFfVdapTqg0mDTL1hrwAp9xEr40oMGVCsBegnoxK

