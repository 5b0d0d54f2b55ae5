--
-- PostgreSQL database dump
--

\restrict pg0ypYg1K2Rp88HmPkNn4UWkZce2hmCe8hBxtgGZM4sI2TFH2ge9St3LN0ko8dW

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
-- Data for Name: accounting; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.accounting (cluster, job_id, start_time, user_name, submit_time, facts) FROM stdin;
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
/tmp/gpuacct-CXYiuk/spool	1798214400000	7,lab,n1,1798214758064.json.zst	1798214400000
\.


--
-- Data for Name: marks; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.marks (name, value) FROM stdin;
collected /tmp/gpuacct-CXYiuk/spool	1798207200000
last pass	1798214768639
\.


--
-- Data for Name: records; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.records (run_id, revision, status, origin, cluster, job_id, array_job_id, array_task_id, het_job_id, node, uid, user_name, start_time, end_time, queued_time, is_accounted, is_announced, version, record) FROM stdin;
lab/7/n1/1798214758064.17398742	1000000000817	complete	hooks	lab	7	\N	\N	\N	n1	0	alice	1798214758064	1798214758881	1798214758064	0	0	1	\\x28b52ffd04287d2f002a60201026104b68751867e8ce0c97cf9d8995b99be1f55d57c390132099c7c708bb09074a42000000702aec00fe00fb00cd3e1994734814bf17adb663baa7d7be129aeefc76159af649258a1fdb9df711be7d72bab60ca2ee11be75b0de7e9e1208beed3be553dbd816f05fd7c6b0acdf944f0ddf2e247cadebd3fb76a4cf74e75be8b66b9fae6039ce93fd7405064625cec28b62661d581400ca02c0284a39ffd676edd3973cbfdf944f8bfffabaa69066b6df944fb70eda04063dff4a683ad79e14ff41e8e9ed606ce7d7b6d0d36d634ec6f9122e609d4f8a7fe9d3f7b6a737e73fc81493c1d3152d9e5ffb5a28baa766390a3aba3e5d3134cea1d0acc4c02867690c4b710ecd425812a14150b478fe834c42f569f1e584b6b6e391cd3ddddaaeefb5030406061c3c189b43c203d90e5e331c34ef416c59bb71d0ce5f4858e0f79beee90a9cc3ea07dea73f0839ff49d87804c1b757b6a39f1473501ae660382886d8eebc5f56c238896a96b3da0e58dfd3d7f9b1c1daf6e94aad00070108082090a0c0f9b1df7c9e14bf4e099f27c587f493f0e90a00020303ce7f10821e41f06dc42c275190f62c07b550a6d0288583f2143906a5f485f5c1267c8a98c2a1a09ad5bab2099fa228a112b52c90f62c8765b9b73d58edc7a48d4ad6eb489f6621ed590e6aa1f07952898af06ddf04057b6d219650e7d30f83e8e2298a20ed794aa84421f8b2f5f3b4f8b4af7d8af05bc2d80fbc4f0bdf76a44f0fd227c5bffa2554edf9b5d3d5f90c27a1161f41f06d43b6fa9488a288811027514ea21cc7711c474e785b0318e1859aa6691a08dad88e75856eab4d9fbed7cea9604e265806d145b31c0b69cf72500b55cbb01adcda8cc732882e6873acf663d246ab0a9534cbe1ab47f85642c593e2df0590611fe13fad2ee6b590f1a41235e16d95255848d1f1c1d89eda8ccb1e0cf998ef31a3650fc6a22ca5e166742ca1456ae1b30d37a3630ca28bda18765196f2643f45914a94524aa9c5b71da1c980252c6acb66105dd83a6b6df6fabaae753ae65c33882e1ee1dbda2a51ca70e10323abfd98f411fe9d0c4b9bb42c11ada7cb096f733052dace6f0b0551227a83d0aed59ba0398e6e00ae730da20b04fa5c84f32b7cac5dabf729f1745424a2c421ed79ba6cf0f5f374099f23f8f23119f669e137149be3e957b683d7c2db0e78e17b8d59f8f4469d8fdb05ce5f48f85a331e41f02d85665d3c25a248256a519693a88679113e4417907e6a0c0dd30e68a1e8247c5a7c1b63734fe73f091bfc7e9a7c04c1b772c245d7a785293806b5344ca29acea7c49f848f83db8ba7d3bef608be6c3a9ffe3a46d838bf6f5bb03087469d0b98854f97addd3cffca96933ed375840b66a54f89288a1886af1cc5b01c120569cf72500b3528ce32348546add5348af33aaf6be75bdb6e56fab40a8db2f80180b8a8712182466644460211050569920e500221224355e7011260104090611c06294a29650821841842082223129048cc8858071241a9e03f724843a49c4215f6bd887e83b3fc1174f91b5fc66f9fd0c9098175d7a393e03cf1f1bdb102d4698140ee4064a40efe8fb409473de18ff4b1251b79cb918dda24b604541338413326a8aa4003c53bd76a979402eceb7afb08384c12ccc0497b2562d463e1ea7a1046ece575a9a7edaa1647edaab540bad6e2b9f1d532f90eb4edef425e8e4eed7c75a22d7bc323d00d269cfee1af56e98116b57c53720ef074a6295c10c03b9da39110d545502c4b848d7679d81a8e42561345aed0e5540c2b35ab0da45ca11ead8ce7c0699225a4fcdd4743b4518c7d89e0a152d087d5a4e1d7b724ef84048d50adecf43f7a3cc08bcc0e62ae9c734974e53a5dd282ba4309052386b0e3403ab4d05c2108a64376675999d831400629239032b81de07692f68d526294f4d41f49b8758c39a3e03173d64df14d3ff1ebef6c64f3422ce7360e3b3581ac1c5f9efe13c9c8151cad20e664d590c38394f220bda7636001fd5e18af47767c818e28e2663f82659034cce1d95d0615080f6883dddafbf65d7fbdafecdc73e159d9d1759d0d0c6e20a7301976bb6c7fb1e8947043fcbf700a4ba4d466ae5e24a0f07bbd37e10f9ca7c861
\.


--
-- Data for Name: schema_version; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.schema_version (version) FROM stdin;
1
\.


--
-- Name: accounting accounting_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.accounting
    ADD CONSTRAINT accounting_pkey PRIMARY KEY (job_id, cluster, start_time);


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
-- Name: unaccounted_records; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX unaccounted_records ON public.records USING btree (cluster, job_id) WHERE ((is_accounted = 0) AND (origin = 'hooks'::text));


--
-- Name: unannounced_records; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX unannounced_records ON public.records USING btree (cluster, job_id) WHERE ((is_announced = 0) AND (origin = 'hooks'::text));


--
-- Name: deliveries deliver; Type: TRIGGER; Schema: public; Owner: -
--

CREATE TRIGGER deliver INSTEAD OF INSERT ON public.deliveries FOR EACH ROW EXECUTE FUNCTION public.deliver();


--
-- PostgreSQL database dump complete
--

\unrestrict pg0ypYg1K2Rp88HmPkNn4UWkZce2hmCe8hBxtgGZM4sI2TFH2ge9St3LN0ko8dW

