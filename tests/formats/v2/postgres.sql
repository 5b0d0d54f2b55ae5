--
-- PostgreSQL database dump
--

\restrict YiXxxjMDXghFfCqecrIDVg2vUu1PBn5l7aTexCYJWpB5RbuZv5GpNwuxrlkmHnA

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
/tmp/gpuacct-VO16DU/spool	1798845000000	7,lab,n1,1798845338624.json.zst	1798845000000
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
summed by 0.1.0 with Advice { min_runtime: 300s, min_coverage: 0.8, disabled: [], link: None, contact: None, min_working: 0.7, loss_share: 0.2, idle_gpu_busy: 0.005, low_gpu_busy: 0.25, shallow_sm_active: 0.25, idle_phase_share: 0.25, straggler_gap: 0.15, straggler_share: 0.2, slow_region_share: 0.1, slow_clock: 0.88, stall_power: 0.25, cpu_bound_use: 0.9, low_cpu_use: 0.5, oversized_memory: 0.2, low_memory_use: 0.5, spare_memory_gib: 1, low_time_use: 0.5, throttled_share: 0.05, corrected_errors: 100, link_errors: 100 }	1798848354988
collected /tmp/gpuacct-VO16DU/spool	1798840800000
last pass	1798848355012
\.


--
-- Data for Name: records; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.records (run_id, revision, status, origin, cluster, job_id, array_job_id, array_task_id, het_job_id, node, uid, user_name, start_time, end_time, queued_time, is_accounted, is_announced, version, record) FROM stdin;
lab/7/n1/1798845338624.10924397	1000000000788	complete	hooks	lab	7	\N	\N	\N	n1	0	alice	1798845338624	1798845339412	1798845338624	0	0	1	\\x28b52ffd04285d37003a71e41227104b8875d82336ab15db7ffa0e4459ee37e0eaaeef3a969c40c5ff608a2040a9a684000000405517012a012a0132fa5655834d5f0423bc8c70c23a643d7d9375d9957ed7eb6495feb1def0493dbdfa65d6694b7262f4ab28ce83f07a476cf622b6ef675748c5f6f56e938af4cb08af4bacc6fac73a7530b6a61025db1febb4bd597bfa2212d669d708bf4d25a6b0ee7a320585da45f86dd669049f633dbfefda929c62fb3aa52aabf4fb064ab2208f83fd7d834539208e6131c932280a12069030804661e5eb75b24abf4fe0d7db45f84dd65dd7d6b2d1106d17e1f7b43dea50c8af5748c5d6d897d7dda3beeff624f6f5d994fa9e2ec4a8f83a7cd19bf1cbeb554e5d2bfbbef9ba7b50223af83ec1a4afcfae9492dad7711a7e8b9edf378f61511e4e904539380603b338ced324011218a0099060d2d7dd832035bfc93a8c8fce5efc119cacd396a8e8007244b36143948ce88c7336e4bab69e3336a8b5862819fdb14e6733c2bcd4373d099acd88f28ff51a155432482144957c0fe3abac3d494af6f5a6146bdf53dad33986b020010104f724b6800f013204d78a46c58a20359cbd80c0be1ec167586f17dbf70d9ea5419c9e5efddebdc6d71d7c0b7f24acd30a7bd15f3e3c4a73789647592456633d93200707e18639347bf1a6fb3ef9bac4de6cfa3d7322004140810105181cf8bad42e4e5f5e9f11bee9cbeb8d76f07dcf00162420f075f728ea7bf6dc5bc0afcfe8602ffe4858a7156299834171106eb089799891cec24ee228cec24ad73719507c8e7360e690b09e507cdfaa629611661a6c621e86a99531a0d98c281b4612d7929c186db0897998916ffa32c28f75dad591805c530a72cc38f504510188aaaa1861ee9e0adf8a11665e0e8ee338aedb8c0adf6a465de17bd09e906bc7a2f4adaac7fa6c458d0ec8a66ff558775dd9a42aa3dfeab14e270a315a812528c5e4b7aada9b09a6d0d5918060d7fa26e3cb087f19e14aa3e2cb5f465852d5c19694a2df43c324ae179355fa65362bfd2acccc0b1b0e083b2895f863dd51dfe2d5c6be5575780d07e17510761cc7711c185f650f9ef42a0551326a96116e9aa6691aea51a91bd493aa6cb69cba561a63026ad0912c238ed350c436d8c43ccc484e96e4419dad982844c948b206cd6644b9c0668211c769d6f98f750a5fe2cbeb55e129e81feb139b51acf429be8c707c954dc841a9444bee496c9aada810430119d131a244218682511265a145a9410e2649fa1c5d68516a1044c968320565944471b0bf55c50833330715a27a13a01b9b356a2002030e00b53546c928809c6a80afcfe7a06e6cd62f626a2981a8106fb0e97bc89eebe97bf8a627ac434654d02fb3de94c416df57d8ed55fa6a2f5e7dce3188beef176664d43ef0f5083ec75af147c23a95549cd11751558c30a324cf72581eeb948c1afd7594841fa7178f525283ef9bac534962edfb7507dfc27a4f0cfe91b04e617c51cf6fc330cd61393007845bc62fe20e3e0642ede87bd9953e611db68cdfbb96a4b7f0f5ae4ce1fb06cf63509685191520fabe87ac5bfc7a850da39c626be929c429bf88aaaade04594f4da9aaaa187996c33a3b4c7278106eb0897998918be2244b636838313c4d63b8eb2adf6cf4eb94768b537e990dacacbb27bfbc7efe2135e9d767eff9eb8a062926fd91b04e17209bdf80d8a8312172c8a011191109442469920e500221648686ae031260104060611c47394c29640c2188042232c14c342231936e1b925c09305f528c4a60e0c50a8597cd8cb79e86f54bf845dda70963afa8f93cc65fdd45ede4d52628a6222cf30f3520304fc5849c67b080041e73cfd5206e26cc2b21cf2c24bf707daf1f45e8c03ac21ad5924b7021436c47bb0514733620c5db097e1fe71c3f94924e6a09f43a8da495502ef22d9f11bbbdcc6b5694919701c1effb068332d0f66cd0e371fffabd51085c518fe5addb03d8923a2424fb1013436b528bcb07ddd1c584a43c109c0748a68f80a3998ca81b010e8cf16908d905a8ad8f33facd441cae9823bf0ccea63738dd6ec27fdbef8e3fe5915b9a3c0ae22ef74d940101011c51c9ce18a371637c80270d074bb3a96023a771892a9ad21970631049f4048c4e229711f1fe78c423481e4eb11934d31ec440f1018233dd6b608dc59b6d0938b0fe32bffa7d1243a5a444a895a6cc0d3d6ce31d47c857f5d9ea51ac9fdc7a5c0bf38712098b58bb8e03b0c3ea4ff5e09e48de852e53456a108a32342a2e0cc26bb8f5c2c96df5c91ebd623bc99faa06d36c19ba0344a6389fde68eeb7baf9c2411b4731b68c54ddec399285f9234d8c87dacd8741a58abb425e9b0e52a9dd55ea3c8f5e0a3e75c53c82e4420a150ca3d8071e9b8c5ef866ae852351a4bf28958273217e96fe723c961e17e91e600f4414773875614cfd2a90e20570b9523e6a4057278e7f9c0f729a9d02aa5ee471e1b9def2f707d3eca4be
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

COPY public.sums (job_end, job_number, part, job_start, is_uniform, is_first, job_idle_gpu_seconds, has_gpus, is_hooked, lacks_nodes, attempt, start_time, end_time, allocated_gpu_seconds, used_gpu_seconds, idle_gpu_seconds, unmeasured_gpu_seconds, working_gpu_seconds, starved_gpu_seconds, waiting_gpu_seconds, throttled_gpu_seconds, startup_gpu_seconds, paused_gpu_seconds, tail_gpu_seconds, unused_gpu_seconds, suspended_gpu_seconds, metered_gpu_seconds, gpu_energy_joules, slurm_start, slurm_end, slurm_gpu_seconds, queue_seconds, needed_gigabytes, card_gigabytes, is_busy, uid, job_id, cluster, user_name, account, partition_name, model, node, finding, job_name) FROM stdin;
1798845339412	0	0	1798845338624	1	1	0.15759999999999996	1	1	0	0	1798845338624	1798845339412	0.788	0.6304000000000001	0.15759999999999996	0	0.6304000000000001	0.15759999999999996	0	0	0	0	0	0	0	0.788	1250	1798845338624	1798845339412	0.788	\N	0	43	1	0	7	lab	alice	physics	\N	NVIDIA A100	n1	application-error	\N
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

\unrestrict YiXxxjMDXghFfCqecrIDVg2vUu1PBn5l7aTexCYJWpB5RbuZv5GpNwuxrlkmHnA

