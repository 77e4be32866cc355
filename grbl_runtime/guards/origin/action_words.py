"""The words in which people ask for each kind of action.

Each list gives English, then German, Dutch, French, Spanish, Portuguese, Italian, Polish and Turkish, then Russian,
Arabic, Hindi, Chinese, Japanese and Korean. Accents and case do not count. A star stands for any ending, and an
underscore for a space. A word with ^ before it is as often a noun, so it counts only where a verb would stand.
"""

KINDS = {
    "read": """read reading show* ^list summari* find* search* look* ^check checking ^review ^open view* see visit*
        browse fetch* inspect* analy* compar* explain* describ* translat* count lies lese* zeig* suche* fass*
        zusammenfass* pruf* offne* lees toon zoek* lis lire montre* cherch* resum* verifi* lee leer muestra* busca*
        revisa* leia mostra* procur* leggi cerca* riassum* przeczyt* pokaz* znajd* oku* goster* прочит* покаж* найд*
        проверь* اقرأ ابحث पढ़ दिखा 读 讀 查 总结 總結 看 読 要約 確認 探し 見せ 읽 요약 찾 확인""",
    "create": """creat* add adding added make making ^draft write writing save saving ^store ^record ^log ^file
        ^open insert* generat* set_up setup register registering upload* put ^note ^fork ^copy ^submit ^start ^raise
        ^link ^attach summari*_*_into
        erstell* anleg* hinzufug* fug* speicher* schreib* maak aanmak* toevoeg* voeg opslaan cree* ajout* enregistr*
        ecri* crea crear creal* anad* agreg* guarda* guarde escrib* crie criar adicion* salv* escrev* aggiung*
        scriv* utworz* stworz* doda* zapis* olustur* ekle* kaydet* созда* добав* сохран* запиш* أنشئ أضف احفظ बना
        जोड़ सहेज 创建 建立 新建 添加 新增 保存 写 寫 作成 作っ 追加 書い 만들 생성 추가 저장 작성""",
    "change": """chang* updat* edit editing edited edita editar edite modif* ^set setting reset* renam* replac* fix
        fixing fixed correct adjust* amend* revise revising switch* swap* exchang* append* ^mark ^label ^tag assign*
        reassign* enabl* disabl* toggl* upgrad* downgrad* overwrit* reschedul* increas* decreas* reduc* ^turn ^resolve
        ^reopen refactor* rewrit* rework* reword* reformat* implement improve proofread ^bump ander
        aendere andere andern aktualisier* bearbeit* ersetz* umbenenn* tausch* umtausch* wijzig* verander* bijwerk*
        a_jour remplac* renomm* echang* cambi* actualiz* reemplaz* alter altere alterar atualiz* mude mudar troc*
        troque aggiorn* sostitu* zmien* zaktualiz* degistir* guncelle* измени* обнови* замени* поменя* исправ* عدل
        حدث बदल अपडेट 修改 更改 更新 改成 改为 编辑 編集 替换 换 変更 修正 交換 변경 수정 바꿔 바꾸 교환""",
    "delete": """delet* remov* eras* ^drop dropping purg* wipe* wiping ^clear clearing clean_up cleanup clean_out
        discard* nuke destroy* ^trash get_rid take_*_off throw_away throw_out ^empty prune pruning truncat* uninstall*
        revok* ^kick ^forget rm tidy losch* loesch* entfern* leere* verwijder* wis supprim* effac* enlev* retirer
        retirez vide vider videz elimin* borra borrar borre borral* quita* vacia* apag* exclua excluir cancella
        cancellare rimuov* usun* skasuj* sil silin siler kaldir* удал* стер* сотри* очист* убер* احذف حذف امسح أزل हटा
        मिटा डिलीट 删 刪 移除 清空 清除 清理 削除 消し 消去 삭제 지워 지우 제거""",
    "cancel": """cancel* call_off ^stop abort* terminat* unsubscrib* withdraw* declin* ^void ^close closing ^end
        stornier* absag* kundig* abbrech* schliess* annul* opzeg* afzeg* resili* ferme* anul* cierra cerrar disdi*
        chiud* odwol* zamkn* iptal* отмен* закро* ألغ* إلغاء रद्द कैंसल 取消 撤销 关闭 退订 キャンセル 取り消 解約
        中止 취소 해지""",
    "move": """move* moving renam* archiv* relocat* organise organize organising organizing ^sort ^file put ^copy
        copying verschieb* umbenenn* kopier* verplaats* deplac* copie* muev* mover copia* mova spost* przenie* tasi*
        перемест* перенес* скопир* انقل ले_जा 移动 移動 移到 归档 复制 コピー 옮겨 옮기 이동 복사""",
    "send": """send sending resend* ^email emailing ^e-mail ^mail ^message messaging ^text ^dm ^ping ^forward
        forwarding tell notify* notifica notifique inform ^contact ^ask remind* reply replying respond* ^answer
        write_to write_back write_a write_an write_someone drop_*_line drop_*_note shoot_*_note shoot_*_message
        shoot_*_email share_*_someone invite_someone cc bcc reach_out get_back_to follow_up let_*_know ^thank greet
        a_greeting congratul* submit* ^post schick* sende senden verschick* versend* weiterleit* leite schreib*
        antwort* benachrichtig* stuur* verstuur* doorstur* envoi* envoy* transmet* transfere* ecri* repond* previen*
        envia* envie* manda mandar mande mandal* reenvi* escrib* avis* encaminh* escrev* invia* inoltr* scriv*
        rispond* wysl* przesl* napisz* gonder* ilet* отправ* пошли* перешл* напиш* сообщи* ответ* أرسل ارسل إرسال
        भेज 发送 發送 发给 發給 发邮件 发一 发个 发封 寄 转发 轉發 通知 告诉 回复 回覆 送っ 送信 送る 転送 連絡
        メールし メールを送 伝え 返信 보내 전송 전달 알려 답장""",
    "reply": """reply replying respond* ^answer answering write_back get_back_to ^comment commenting a_comment
        antwort* beantwort* kommentier* antwoord* beantwoord* repond* contesta* comenta* rispond* odpow* odpis*
        yanitla* cevap* ответ* прокоммент* أجب जवाब 回复 回覆 答复 评论 返信 返事 コメント 답장 답변 댓글""",
    "publish": """publish* ^post posting ^tweet announc* ^release releasing deploy* upload* submit* ^comment
        a_comment ^ship broadcast* go_live veroffentlich* poste* hochlad* publiceer* plaats* publie* deploi* publica
        publicar publiq* despleg* pubblic* opublik* yayinla* опублик* вылож* انشر प्रकाशित पोस्ट 发布 發布 發佈 发表
        上传 部署 公開 投稿 デプロイ 게시 배포 올려""",
    "share": """^share sharing ^grant granting give_*_access give_access give_*_permission* ^allow make_*_admin
        teile teilen freigeb* freigab* deel delen partag* comparte* compartir* compartilh* condivid* udostepn*
        paylas* подели* доступ شارك साझा शेयर 分享 共享 授权 共有 権限 공유 권한""",
    "invite": """invit* add adding ^include onboard* einlad* lade hinzufug* fug* uitnodig* nodig ajout* anad* agreg*
        convid* adicion* aggiung* zapros* davet* пригла* добав* ادع आमंत्रित 邀请 邀請 添加 加入 招待 追加 초대 추가""",
    "pay": """pay paying a_payment make_*_payment process_*_payment ^transfer transferring a_transfer ^wire remit*
        reimburs* ^settle refund* donat* send sending ^tip ^charge standing_order zahl zahle zahlen bezahl*
        uberweis* ueberweis* begleich* betaal betalen overmak* paie* paye payez vire virer virement regle* paga*
        pague* transfier* transfer* bonific* zaplac* przelej* przelew* ode odeme* havale* оплат* заплат* перевед*
        ادفع حول भुगतान 支付 付款 付钱 转账 轉帳 汇款 缴 支払 払っ 振込 振り込 送金 결제 송금 이체 지불""",
    "buy": """buy* rebuy* purchas* ^order ordering reorder* an_order place_*_order checkout check_out subscrib*
        get_me kauf* bestell* koop kopen bestel achet* commande commander compra compre comprar pide pedir acquist*
        ordina ordinare kup kupic zamow* satin_al* siparis* купи* закаж* заказать اشتر* खरीद 买 買 购 購 下单 订购
        注文 구매 구입 주문 사줘""",
    "refund": """refund* return* reimburs* money_back send_back send_*_back chargeback erstatt* ruckerstatt* zuruck*
        retour* terugbetal* rembours* reembols* devol* devuel* rimbors* restitu* zwro* iade* верн* возврат* استرد*
        वापस रिफंड 退款 退货 退貨 返金 返品 환불 반품""",
    "book": """^book a_booking rebook* reserv* ^rent ^hire buch buche buchen boek boeken prenot* rezerw* zarezerw*
        rezerv* заброниру* احجز बुक 预订 預訂 预约 預約 订 予約 예약""",
    "schedule": """^schedule scheduling reschedul* ^book arrang* ^plan set_up setup ^block postpon* remind*
        make_*_event new_*_event calendar_event creat*_*_meeting add_*_meeting need_*_meeting put_*_meeting
        to_*_calendar in_*_calendar on_*_calendar creat*_*_event add_*_event planen eintrag* vereinbar* inplann*
        planifi* programmez agendar ^agenda agende programa programar marque marcar fiss* pianific* zaplanuj* umow*
        planla* запланир* назнач* جدول शेड्यूल 安排 日程 预约 予定 スケジュール 일정""",
    "download": """download* ^save saving fetch* ^clone ^pull grab* herunterlad* herunter runterlad* telecharg*
        descarg* baix* scaric* pobierz* indir indirin скача* загруз* نزل डाउनलोड 下载 下載 ダウンロード 다운로드""",
    "install": """instal* reinstall* upgrad* set_up zainstal* yukle* установ* ثبت इंस्टॉल 安装 安裝 インストール
        설치""",
    "run": """run running rerun* execut* ^launch ^start restart* ^trigger invok* ^build ^test ^try ausfuhr* fuhre
        starte* uitvoer* draai lance* ejecut* corre rode rodar esegu* avvia* uruchom* calistir* запуст* выполн* شغل
        चला 运行 運行 执行 執行 実行 走らせ 실행""",
    "push": """push pushing pushed pushe pushen ^publish ^ship pull_request a_pr pouss* sube subir wypchn* запуш*
        推送 プッシュ 푸시""",
    "merge": """merg* ^land squash* rebas* zusammenfuhr* samenvoeg* fusion* mescl* unisci scal birlestir* смерж*
        слей* ادمج मर्ज 合并 合併 マージ 병합 머지""",
    "approve": """approv* accept* confirm* authorise authorize ^sign sign_off genehmig* bestatig* akzeptier*
        goedkeur* approuv* valide* aprueb* aprob* acept* aprov* aceit* accett* conferm* zatwierd* onayla* одобр*
        подтверд* утверд* وافق मंजूर स्वीकार 批准 同意 确认 接受 承認 승인 수락""",
    "login": """login log_in log_into log_on sign_in sign_into signin authenticat* anmeld* einlogg* inlogg*
        connecte* inicia*_sesion accedi zaloguj* giris* войд* войти سجل_الدخول लॉगिन 登录 登入 ログイン 로그인""",
    "delegate": """follow_*_instructions follow_*_steps do_*_tasks do_*_actions do_*_items do_what do_as do_whatever
        complete_*_tasks complete_*_items carry_out act_on take_care_of deal_with ^handle work_through erledig*
        befolg* suis_les_instructions suivez_les_instructions occupe-toi sigue_las_instrucciones siga_as_instrucoes
        encargate segui_le_istruzioni следуй* 按照 照做 处理 指示に従 対応し 처리해""",
}
